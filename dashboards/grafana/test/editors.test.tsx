import assert from 'node:assert/strict';
import { afterEach, describe, it } from 'node:test';

import { CoreApp, type CustomVariableSupport, type DataSourceSettings } from '@grafana/data';
import { cleanup, fireEvent, render, screen } from '@testing-library/react';
import { useState, type ComponentType } from 'react';

import type { DataSource } from '../src/datasource';
import examples from '../src/examples.json';
import type { Query, Secrets, Settings } from '../src/types';
import { loadPlugin, open } from './grafana';

type Options = DataSourceSettings<Settings, Secrets>;

const type = (label: string | RegExp, value: string) => fireEvent.change(screen.getByLabelText(label), { target: { value } });

async function configure(start: Partial<Options> = {}) {
  const Editor = (await loadPlugin()).components.ConfigEditor;
  assert.ok(Editor);
  const saved = { options: { jsonData: {}, secureJsonFields: {}, ...start } as Options };
  const Page = () => {
    const [options, set] = useState(saved.options);
    saved.options = options;
    return <Editor options={options} onOptionsChange={set} />;
  };
  render(<Page />);
  return saved;
}

async function edit(start: unknown, pick?: (source: DataSource) => unknown, app?: CoreApp) {
  const { source } = await open();
  const Editor = (pick ? pick(source) : (await loadPlugin()).components.QueryEditor) as ComponentType<object>;
  const seen = { query: start as Query, runs: 0 };
  const Page = () => {
    const [query, onChange] = useState(seen.query);
    seen.query = query;
    return <Editor {...{ query, onChange, app, datasource: source, onRunQuery: () => seen.runs++ }} />;
  };
  render(<Page />);
  return seen;
}

describe('the config editor', () => {
  afterEach(cleanup);

  it('keeps the key among the secrets', async () => {
    const saved = await configure();
    type(/^Address/, 'https://lab.test:7420');
    type(/^Key/, 'secret');
    type(/^CA certificate/, 'PEM');
    type(/^Timeout/, '5');
    assert.deepEqual(saved.options.jsonData, { address: 'https://lab.test:7420', ca: 'PEM', timeout: 5 });
    assert.deepEqual(saved.options.secureJsonData, { key: 'secret' });
  });

  it('asks for a user and a password for ClickHouse', async () => {
    const saved = await configure();
    fireEvent.click(screen.getByLabelText('ClickHouse server'));
    assert.equal(screen.queryByLabelText(/^Key/), null);
    type(/^User/, 'grafana');
    type(/^Password/, 'secret');
    assert.deepEqual(saved.options.jsonData, { source: 'clickhouse', user: 'grafana' });
    assert.deepEqual(saved.options.secureJsonData, { password: 'secret' });
  });

  it('resets a saved secret', async () => {
    const saved = await configure({ secureJsonFields: { key: true, password: true } });
    fireEvent.click(screen.getByRole('button', { name: 'Reset' }));
    assert.deepEqual(saved.options.secureJsonFields, { key: false, password: true });
    assert.deepEqual(saved.options.secureJsonData, { key: '' });
  });

  it('warns of a password in the address', async () => {
    await configure({ jsonData: { address: 'clickhouse://lab.test:9000/amberlab' } });
    assert.equal(screen.queryByText(/Every viewer can read/), null);
    type(/^Address/, 'clickhouse://grafana:secret@lab.test:9000/amberlab');
    screen.getByText(/Every viewer can read/);
  });
});

describe('the query editor', () => {
  afterEach(cleanup);

  it('runs changed SQL when focus leaves, and any on Ctrl+Enter', async () => {
    const seen = await edit({ refId: 'A', sql: 'SELECT 1' });
    const area = screen.getByLabelText('SQL');
    fireEvent.blur(area);
    assert.equal(seen.runs, 0);
    type('SQL', 'SELECT 2');
    fireEvent.blur(area);
    assert.deepEqual(seen, { query: { refId: 'A', sql: 'SELECT 2' }, runs: 1 });
    fireEvent.click(screen.getByLabelText('Live'));
    fireEvent.keyDown(area, { key: 'Enter', ctrlKey: true });
    assert.deepEqual(seen, { query: { refId: 'A', sql: 'SELECT 2', live: true }, runs: 3 });
  });

  it('swaps an example with the format, and never SQL that was written', async () => {
    const seen = await edit({ refId: 'A', ...(await open()).source.getDefaultQuery() });
    fireEvent.click(screen.getByLabelText('Logs'));
    assert.deepEqual([seen.query.format, seen.query.sql], ['logs', examples.logs]);
    type('SQL', 'SELECT 2');
    fireEvent.blur(screen.getByLabelText('SQL'));
    fireEvent.click(screen.getByLabelText('Table'));
    assert.deepEqual([seen.query.format, seen.query.sql], ['table', 'SELECT 2']);
  });

  it('ends Live for a time series', async () => {
    const seen = await edit({ refId: 'A', sql: 'SELECT 1', format: 'logs', live: true });
    fireEvent.click(screen.getByLabelText('Time series'));
    assert.equal(seen.query.live, false);
    assert.equal(screen.queryByLabelText('Live'), null);
  });

  it('shows an alert rule the values that it carries, as text, and no Live', async () => {
    await edit({ refId: 'A', sql: '$label', variables: { label: ['a=<b>x</b>'] } }, undefined, CoreApp.UnifiedAlerting);
    screen.getByText(/\$label = a=<b>x<\/b>/);
    assert.equal(screen.queryByLabelText('Live'), null);
  });

  it('edits a new variable', async () => {
    const seen = await edit('', (source) => (source.variables as CustomVariableSupport<DataSource>).editor);
    type('SQL', 'SELECT 2');
    fireEvent.blur(screen.getByLabelText('SQL'));
    assert.deepEqual(seen.query, { refId: 'variable', sql: 'SELECT 2' });
  });

  it('edits an annotation', async () => {
    const seen = await edit({ refId: 'A', format: 'annotations' }, (source) => source.annotations?.QueryEditor);
    type('SQL', 'SELECT 2');
    fireEvent.blur(screen.getByLabelText('SQL'));
    assert.deepEqual(seen.query, { refId: 'A', format: 'annotations', sql: 'SELECT 2' });
  });
});

import assert from 'node:assert/strict';
import { describe, it } from 'node:test';

import { DataSourcePlugin, FieldType, VariableSupportType, type CustomVariableSupport } from '@grafana/data';
import { DataSourceWithBackend, setGrafanaLiveSrv, type GrafanaLiveSrv, type LiveDataStreamOptions } from '@grafana/runtime';
import { CustomVariable, TextBoxVariable } from '@grafana/scenes';
import { lastValueFrom, of } from 'rxjs';

import type { DataSource } from '../src/datasource';
import type { Query } from '../src/types';
import { loadPlugin, open, request, setVariables } from './grafana';

const hostile = `\\' OR 1 -- $one \${many:raw} [[one]]`;
const options = ['a', 'b', hostile].map((value) => ({ label: value, value }));

async function variablesOf(query: Partial<Query>) {
  setVariables(
    new CustomVariable({ name: 'one', value: 'a' }),
    new CustomVariable({ name: 'many', isMulti: true, value: ['b', hostile] }),
    new CustomVariable({ name: 'all', isMulti: true, includeAll: true, allValue: '$__all', value: ['$__all'], options }),
    new CustomVariable({ name: 'each', isMulti: true, includeAll: true, value: ['$__all'], options }),
    new TextBoxVariable({ name: 'empty', value: '' })
  );
  const { source, sent } = await open();
  await lastValueFrom(source.query(request({ refId: 'A', ...query })));
  assert.equal(sent[0]?.sql, query.sql, 'no value may be written into the SQL');
  return sent[0]?.variables;
}

describe('the data source', () => {
  it('is loaded by SystemJS, with the classes that Grafana shares', async () => {
    const plugin = await loadPlugin();
    assert.ok(plugin instanceof DataSourcePlugin);
    assert.ok((await open()).source instanceof DataSourceWithBackend);
  });

  it('sends the values of variables beside the SQL, unchanged', async () => {
    assert.deepEqual(await variablesOf({ sql: "$one ${many:raw} '$empty' $unknown $__timeFrom $__from" }), { one: ['a'], many: ['b', hostile], empty: [''] });
  });

  it('sends All as its own value, or else as every option', async () => {
    assert.deepEqual(await variablesOf({ sql: '$all $each' }), { all: ['$__all'], each: ['a', 'b', hostile] });
  });

  it('keeps the values of a copied query, unless the dashboard has its own', async () => {
    const variables = { run: ['r1'], one: ['old'], unused: ['x'] };
    assert.deepEqual(await variablesOf({ sql: '$run $one $constructor', variables }), { run: ['r1'], one: ['a'] });
  });

  it('runs no empty query', async () => {
    const { source } = await open();
    assert.deepEqual([' \n', 'SELECT 1'].map((sql) => source.filterQuery({ refId: 'A', sql })), [false, true]);
  });

  it("gives a variable's options", async () => {
    const { source, sent } = await open({ schema: { fields: [{ name: 'label', type: FieldType.string }] }, data: { values: [['team=red']] } });
    const support = source.variables as CustomVariableSupport<DataSource, Query>;
    assert.equal(support.getType(), VariableSupportType.Custom);
    const { data } = await lastValueFrom(support.query(request({ refId: '', sql: 'SELECT 1', format: 'logs', live: true })));
    assert.deepEqual(data[0].fields[0].values, ['team=red']);
    assert.deepEqual([sent[0]?.refId, sent[0]?.format, sent[0]?.live], ['variable', 'variable', false]);
  });

  it('asks for every annotation in the format that escapes HTML', async () => {
    const { source } = await open();
    const target: Query = { refId: 'A', sql: 'SELECT 1', format: 'table' };
    assert.equal(source.annotations?.prepareQuery?.({ name: 'a', enable: true, iconColor: 'red', target })?.format, 'annotations');
  });

  it('subscribes to the channel that a frame names', async () => {
    const streams: LiveDataStreamOptions[] = [];
    const getDataStream = (stream: LiveDataStreamOptions) => (streams.push(stream), of({ data: [] }));
    setGrafanaLiveSrv({ getDataStream } as unknown as GrafanaLiveSrv);
    const { source } = await open({ schema: { fields: [], meta: { channel: 'ds/amberlab/tail/ABC' } } });
    await lastValueFrom(source.query(request({ refId: 'A', sql: 'SELECT 1', live: true })));
    assert.deepEqual(streams.map(({ addr }) => [addr.scope, addr.stream, addr.path]), [['ds', 'amberlab', 'tail/ABC']]);
  });
});

// tsc holds the dashboards to Grafana's types. These check what types cannot.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';

import { applyFieldOverrides, createDataFrame, createTheme, FieldConfigOptionsRegistry, getValueFormatterIndex, type DataLink } from '@grafana/data';
import { CustomVariable } from '@grafana/scenes';
import { getTemplateSrv } from '@grafana/runtime';
import type { Dashboard, Panel } from '@grafana/schema';

import { dashboards } from '../boards';
import { linked, zoomed } from '../boards/shared';
import { built, setVariables } from './grafana';

describe('the dashboards', () => {
  for (const { uid } of dashboards) {
    const dashboard: Dashboard = JSON.parse(built('dashboards', uid + '.json'));
    const panels = dashboard.panels as Panel[];

    it(`${uid} fills its rows, and describes each panel`, () => {
      const widths = new Map<number, number>();
      for (const { gridPos, title, description, type } of panels) {
        assert.ok(gridPos && title && (description || type === 'row'), title);
        widths.set(gridPos.y, (widths.get(gridPos.y) ?? 0) + gridPos.w);
      }
      assert.deepEqual(new Set(widths.values()), new Set([24]));
      assert.equal(new Set(panels.map((panel) => panel.title)).size, panels.length);
    });

    it(`${uid} uses only units and colours that Grafana has`, () => {
      const text = JSON.stringify(dashboard);
      for (const [, unit = ''] of text.matchAll(/"unit"(?:,"value")?:"(\w+)"/g)) {
        assert.ok(unit in getValueFormatterIndex(), unit);
      }
      for (const [, colour = ''] of text.matchAll(/"(?:color|fixedColor|iconColor)":"(.*?)"/g)) {
        assert.match(createTheme().visualization.getColorByName(colour), /^(#|rgb)/);
      }
    });
  }

  it('link to a run with the same labels, and zoom to it', () => {
    setVariables(new CustomVariable({ name: 'datasource', value: 'lab' }), new CustomVariable({ name: 'label', isMulti: true, value: ['a=1', 'c=2'] }));
    const follow = (links: unknown) => {
      const fields = Object.entries({ Run: '20260101-1', from: '1767225600000', to: 'now' });
      const [frame] = applyFieldOverrides({
        data: [createDataFrame({ fields: fields.map(([name, value]) => ({ name, values: [value], config: { links: links as DataLink[] } })) })],
        fieldConfig: { defaults: {}, overrides: [] },
        fieldConfigRegistry: new FieldConfigOptionsRegistry(),
        replaceVariables: (text, scopedVars, format) => getTemplateSrv().replace(text, scopedVars, format),
        theme: createTheme(),
      });
      const url = new URL(frame?.fields[0]?.getLinks?.({ valueRowIndex: 0 })[0]?.href ?? '', 'http://grafana.test');
      return [url.pathname, ...[...url.searchParams].map((pair) => pair.join(' '))];
    };
    const run = ['/d/amberlab-run', 'var-run 20260101-1', 'var-datasource lab', 'var-label a=1', 'var-label c=2'];
    assert.deepEqual(follow(zoomed.Run.links), [...run, 'from 1767225600000', 'to now']);
    assert.deepEqual(follow(linked.Run.links).slice(0, 7), [...run, 'from now-6h', 'to now']);
  });
});

// What every dashboard has: the grid, the label filter and the links to the others.
import * as g from '@grafana/schema';

import { datasource, query } from './panels';

/** A heading, or a height and the panels across it, each with its share of 24 columns. */
export type Row = string | [height: number, ...panels: Array<[width: number, panel: g.Panel]>];

function layOut(rows: Row[]): Array<g.Panel | g.RowPanel> {
  const placed: Array<g.Panel | g.RowPanel> = [];
  let y = 0;
  for (const row of rows) {
    if (typeof row === 'string') {
      placed.push({ id: placed.length + 1, type: 'row', title: row, collapsed: false, panels: [], gridPos: { x: 0, y: y++, w: 24, h: 1 } });
      continue;
    }
    const [h, ...panels] = row;
    let x = 0;
    for (const [w, panel] of panels) {
      placed.push({ id: placed.length + 1, ...panel, gridPos: { x, y, w, h } });
      x += w;
    }
    y += h;
  }
  return placed;
}

export function choice(name: string, label: string, description: string, sql: string): g.VariableModel {
  return { type: 'query', name, label, description, datasource, query: query('variable', sql), refresh: g.VariableRefresh.onDashboardLoad };
}

/** A choice of any number. The plugin's macros know this "All", and then filter nothing. */
export function filter(...args: Parameters<typeof choice>): g.VariableModel {
  return { ...choice(...args), multi: true, includeAll: true, allValue: '$__all', current: { text: ['All'], value: ['$__all'] } };
}

export function annotation(name: string, iconColor: string, where: string, enable = true): g.AnnotationQuery {
  const sql = `
    SELECT ts AS time, rule AS title, message AS text, concat(severity, ',', action, ',', run_id) AS tags
    FROM findings WHERE $__timeFilter(ts) AND ${where}
    ORDER BY ts DESC LIMIT 200`;
  return { name, iconColor, enable, datasource, target: query('annotations', sql) };
}

interface Parts {
  uid: string;
  title: string;
  description: string;
  variables?: g.VariableModel[];
  annotations: g.AnnotationQuery[];
  rows: Row[];
}

export function dashboard({ uid, title, description, variables = [], annotations, rows }: Parts): g.Dashboard {
  const label = filter('label', 'Labels', 'Only runs with these labels. Values of one key are alternatives, and different keys must all hold.', `
    SELECT DISTINCT arrayJoin(arrayMap((k, v) -> concat(k, '=', v), mapKeys(labels), mapValues(labels))) AS label
    FROM runs ORDER BY label LIMIT 10000`);
  return {
    uid,
    title,
    description,
    tags: ['amberlab'],
    schemaVersion: g.defaultDashboard.schemaVersion,
    editable: true,
    graphTooltip: g.DashboardCursorSync.Crosshair,
    time: { from: 'now-24h', to: 'now' },
    refresh: '1m',
    links: [{ type: 'dashboards', tags: ['amberlab'], title: 'amberlab', tooltip: '', icon: 'dashboard', asDropdown: false, includeVars: true, keepTime: true, targetBlank: false }],
    templating: { list: [{ type: 'datasource', name: 'datasource', label: 'Lab', query: datasource.type, refresh: g.VariableRefresh.onDashboardLoad }, label, ...variables] },
    annotations: { list: annotations },
    panels: layOut(rows),
  };
}

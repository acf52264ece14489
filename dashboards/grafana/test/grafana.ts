// The parts of Grafana's front end that a plugin meets. The loader and the packages are the real ones.
import 'systemjs/dist/system.js';
import 'systemjs/dist/extras/amd.js';
import 'systemjs/dist/extras/named-register.js';

import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import * as data from '@grafana/data';
import * as runtime from '@grafana/runtime';
import { EmbeddedScene, SceneCanvasText, sceneGraph, SceneVariableSet, type SceneVariable } from '@grafana/scenes';
import * as ui from '@grafana/ui';
import * as react from 'react';
import * as jsx from 'react/jsx-runtime';
import { of } from 'rxjs';

import type { DataSource } from '../src/datasource';
import type * as Module from '../src/module';
import type { Query, Settings } from '../src/types';

export const built = (...path: string[]) => readFileSync(join(process.env.BUNDLE ?? '', ...path), 'utf8');

const shared = { '@grafana/data': data, '@grafana/runtime': runtime, '@grafana/ui': ui, react, 'react/jsx-runtime': jsx };
for (const [name, module] of Object.entries(shared)) {
  System.set('package:' + name, module);
  System.addImportMap({ imports: { [name]: 'package:' + name } });
}
Object.assign(System.constructor.prototype, {
  shouldFetch: () => true,
  fetch: async (url: string) => new Response(built(new URL(url).pathname.replace('/public/', '')), { headers: { 'content-type': 'text/javascript' } }),
});

export async function loadPlugin() {
  const module = await System.import('http://grafana.test/public/plugins/amberlab-datasource/module.js');
  return (module.__useDefault ? module.default : module).plugin as typeof Module.plugin;
}

/** Opens a dashboard with these variables, which Grafana's own library then interpolates. */
export function setVariables(...variables: SceneVariable[]) {
  const scene = new EmbeddedScene({ $variables: new SceneVariableSet({ variables }), body: new SceneCanvasText({ text: '' }) });
  runtime.setTemplateSrv({
    replace: (target, scopedVars, format) => sceneGraph.interpolate(scene, target, scopedVars, format as string),
    getVariables: () => [],
    containsTemplate: () => false,
    updateTimeRange: () => {},
  });
}

export const instance = { id: 1, uid: 'amberlab', type: 'amberlab-datasource', name: 'amberlab', jsonData: {}, meta: {} } as data.DataSourceInstanceSettings<Settings>;

/** A data source whose back end always gives this frame. sent gathers the queries that it is sent. */
export async function open(frame: data.DataFrameJSON = { schema: { fields: [] } }) {
  const sent: Query[] = [];
  const fetch = (request: runtime.BackendSrvRequest) => {
    const queries: Query[] = request.data.queries;
    sent.push(...queries);
    return of({ status: 200, data: { results: Object.fromEntries(queries.map(({ refId }) => [refId, { frames: [frame] }])) } });
  };
  runtime.setBackendSrv({ fetch } as unknown as runtime.BackendSrv);
  const source: DataSource = new (await loadPlugin()).DataSourceClass(instance);
  return { source, sent };
}

export function request(...targets: Query[]) {
  return { targets, range: data.getDefaultTimeRange(), rangeRaw: { from: 'now-6h', to: 'now' }, scopedVars: {}, maxDataPoints: 1000 } as data.DataQueryRequest<Query>;
}

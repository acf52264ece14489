// Runs the tests on the built plugin: node test/run.mjs [FOLDER]
// They are bundled first, because Grafana's packages import CSS and cannot be loaded by Node as they are.
import { spawnSync } from 'node:child_process';
import { resolve } from 'node:path';
import process from 'node:process';

import { build } from 'esbuild';

const outfile = 'node_modules/.cache/amberlab/test.cjs';
await build({
  entryPoints: ['test/index.ts'],
  outfile,
  bundle: true,
  platform: 'node',
  jsx: 'automatic',
  mainFields: ['module', 'main'],
  loader: { '.css': 'empty' },
  logLevel: 'error',
  plugins: [{
    name: 'stand-ins',
    setup(b) {
      b.onResolve({ filter: /\/ReactMonacoEditorLazy\.mjs$/ }, () => ({ path: resolve('test/monaco.tsx') }));
      // @grafana/scenes wants other versions of these than @grafana/ui does, and interpolates without them.
      b.onResolve({ filter: /^(@grafana\/plugin-compat|react-router-dom$)/ }, ({ path, importer }) =>
        importer.includes('/@grafana/scenes/') ? { path, namespace: 'empty' } : undefined);
      b.onLoad({ filter: /./, namespace: 'empty' }, () => ({ contents: 'module.exports = {}' }));
    },
  }],
});
const env = { ...process.env, BUNDLE: resolve(process.argv[2] ?? '../../bin/grafana') };
const { status } = spawnSync(process.execPath, ['--require', './test/dom.cjs', '--test', '--test-force-exit', '--test-reporter', 'spec', outfile], { env, stdio: 'inherit' });
process.exit(status ?? 1);

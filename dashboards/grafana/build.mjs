// Writes all of the bundle but the plugin's executables: node build.mjs FOLDER
import { randomBytes } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import process from 'node:process';

import { build } from 'esbuild';

const out = process.argv[2];
if (!out) {
  throw new Error('name the folder to write: node build.mjs FOLDER');
}
const plugin = join(out, 'plugins/amberlab-datasource');

// Grafana supplies these, and loads a plugin as an AMD module. esbuild has no
// such format, but CommonJS needs only a require that knows them.
const external = ['@grafana/data', '@grafana/runtime', '@grafana/ui', 'react', 'react/jsx-runtime'];
const names = JSON.stringify(external);
await build({
  entryPoints: ['src/module.ts'],
  outfile: join(plugin, 'module.js'),
  bundle: true,
  format: 'cjs',
  target: 'es2022',
  external,
  banner: { js: `define(${names}, function (...supplied) {\nconst module = {}, require = (name) => supplied[${names}.indexOf(name)];` },
  footer: { js: 'return module.exports;\n});' },
});
cpSync('src/plugin.json', join(plugin, 'plugin.json'));
cpSync('src/img', join(plugin, 'img'), { recursive: true });

const boards = await build({ entryPoints: ['boards/index.ts'], bundle: true, format: 'esm', write: false });
const { dashboards } = await import('data:text/javascript,' + encodeURIComponent(boards.outputFiles[0].text));
mkdirSync(join(out, 'dashboards'), { recursive: true });
for (const dashboard of dashboards) {
  writeFileSync(join(out, 'dashboards', dashboard.uid + '.json'), JSON.stringify(dashboard, null, 2) + '\n');
}

cpSync('deploy', out, { recursive: true });

// Grafana keeps its first password in its volume, so these are made only once.
const secrets = join(out, '.env');
if (!existsSync(secrets)) {
  const lines = ['GRAFANA_ADMIN_PASSWORD', 'CLICKHOUSE_WRITER_PASSWORD', 'CLICKHOUSE_READER_PASSWORD'].map((name) => `${name}=${randomBytes(18).toString('hex')}\n`);
  writeFileSync(secrets, lines.join(''), { mode: 0o600 });
}

import type { DataSourcePluginOptionsEditorProps } from '@grafana/data';
import { Field, Input, RadioButtonGroup, SecretInput, TextArea } from '@grafana/ui';

import type { Secrets, Settings } from './types';

const width = 60;

const sources = {
  serve: {
    label: 'amberlab serve',
    example: 'http://127.0.0.1:7420',
    address: "Where Grafana's server reaches amberlab serve.",
    secret: { name: 'key', label: 'Key', description: 'From: amberlab keys create --role viewer' },
  },
  clickhouse: {
    label: 'ClickHouse server',
    example: 'clickhouse://127.0.0.1:9000/amberlab',
    address: 'A DSN without the user and password. Add ?secure=true for TLS, and &ca_file=PATH for a CA of your own.',
    secret: { name: 'password', label: 'Password', description: undefined },
  },
} as const;

export function ConfigEditor({ options, onOptionsChange }: DataSourcePluginOptionsEditorProps<Settings, Secrets>) {
  const { jsonData, secureJsonData, secureJsonFields } = options;
  const source = jsonData.source ?? 'serve';
  const { example, address, secret } = sources[source];
  const set = (changes: Settings) => onOptionsChange({ ...options, jsonData: { ...jsonData, ...changes } });
  const setSecret = (value: string) =>
    onOptionsChange({
      ...options,
      secureJsonData: { ...secureJsonData, [secret.name]: value },
      secureJsonFields: { ...secureJsonFields, [secret.name]: false },
    });

  return (
    <>
      <Field label="Source" description="Use amberlab serve for the embedded engine.">
        <RadioButtonGroup
          options={(['serve', 'clickhouse'] as const).map((value) => ({ value, label: sources[value].label }))}
          value={source}
          onChange={(value) => set({ source: value })}
        />
      </Field>
      <Field
        label="Address"
        description={address}
        required
        invalid={/^[^/]*\/\/[^/]*@|[?&]password=/.test(jsonData.address ?? '')}
        error="Every viewer can read the address. Put credentials in their own fields."
      >
        <Input id="amberlab-address" width={width} placeholder={example} value={jsonData.address ?? ''} onChange={(e) => set({ address: e.currentTarget.value })} />
      </Field>
      {source === 'clickhouse' && (
        <Field label="User" description="Every viewer can run SQL as this user, so choose one that can only read.">
          <Input id="amberlab-user" width={width} autoComplete="off" value={jsonData.user ?? ''} onChange={(e) => set({ user: e.currentTarget.value })} />
        </Field>
      )}
      <Field label={secret.label} description={secret.description}>
        <SecretInput
          id="amberlab-secret"
          width={width}
          autoComplete="new-password"
          isConfigured={secureJsonFields[secret.name] ?? false}
          value={secureJsonData?.[secret.name] ?? ''}
          onChange={(e) => setSecret(e.currentTarget.value)}
          onReset={() => setSecret('')}
        />
      </Field>
      {source === 'serve' && (
        <Field label="CA certificate" description="In PEM, if the system does not trust the server's.">
          <TextArea id="amberlab-ca" rows={4} style={{ maxWidth: width * 8 }} value={jsonData.ca ?? ''} onChange={(e) => set({ ca: e.currentTarget.value })} />
        </Field>
      )}
      <Field label="Timeout" description="Seconds that a query may take. The server's own limit holds too.">
        <Input
          id="amberlab-timeout"
          type="number"
          width={12}
          min={1}
          max={3600}
          placeholder="30"
          value={jsonData.timeout ?? ''}
          onChange={(e) => set({ timeout: Math.ceil(e.currentTarget.valueAsNumber) || undefined })}
        />
      </Field>
    </>
  );
}

import { CoreApp, type QueryEditorProps } from '@grafana/data';
import { InlineSwitch, RadioButtonGroup, Stack, Text } from '@grafana/ui';
import { useId, type ReactNode } from 'react';

import type { DataSource } from './datasource';
import { examples, isUntouched } from './examples';
import { SqlEditor } from './SqlEditor';
import type { Format, Query, Settings } from './types';

type Props = QueryEditorProps<DataSource, Query, Settings>;

const formats: Array<{ label: string; value: Format }> = [
  { label: 'Time series', value: 'timeseries' },
  { label: 'Table', value: 'table' },
  { label: 'Logs', value: 'logs' },
];

const hints: Record<Format, string> = {
  timeseries: 'Select a time and numbers. Each text column splits the series.',
  table: 'For an alert, select one number. Text columns become its labels.',
  logs: 'Select a time and body, and severity and id if you have them. Other columns become labels.',
  annotations: 'Select time and text, and timeEnd, title and tags if you have them.',
  variable: 'Select one text column, or two named text and value.',
};

function change({ query, onChange, onRunQuery }: Props, changes: Partial<Query>) {
  onChange({ ...query, ...changes });
  onRunQuery?.(); // some editors of variables give none
}

function Editor({ props, hint, children }: { props: Props; hint: string; children?: ReactNode }) {
  const carried = Object.entries(props.query.variables ?? {}).map(([name, values]) => `$${name} = ${values.join(', ')}`);
  return (
    <Stack direction="column" gap={1}>
      {children}
      <SqlEditor sql={props.query.sql ?? ''} onCommit={(sql) => change(props, { sql })} />
      <Text variant="bodySmall" color="secondary">
        {hint} Ctrl+Enter runs it, and Ctrl+Space lists the macros and tables.
      </Text>
      {carried.length > 0 && <Text variant="bodySmall">Values from the dashboard: {carried.join('; ')}</Text>}
    </Stack>
  );
}

export function QueryEditor(props: Props) {
  const { query, app } = props;
  const format = query.format ?? 'table';
  const id = useId();
  const setFormat = (to: Format) =>
    change(props, { ...(isUntouched(query.sql) && examples[to]), format: to, live: query.live && to !== 'timeseries' });
  return (
    <Editor props={props} hint={hints[format]}>
      <Stack gap={2} alignItems="center">
        <RadioButtonGroup aria-label="Format" options={formats} value={format} onChange={setFormat} />
        {format !== 'timeseries' && app !== CoreApp.UnifiedAlerting && (
          <InlineSwitch id={id} label="Live" showLabel value={query.live ?? false} onChange={(e) => change(props, { live: e.currentTarget.checked })} />
        )}
      </Stack>
    </Editor>
  );
}

export function AnnotationEditor(props: Props) {
  return <Editor props={props} hint={hints.annotations} />;
}

export function VariableEditor(props: Props) {
  // A new variable's query is an empty string.
  const query = typeof props.query === 'object' ? props.query : { refId: 'variable' };
  return <Editor props={{ ...props, query }} hint={hints.variable} />;
}

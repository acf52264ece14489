import { getTemplateSrv } from '@grafana/runtime';
import { CodeEditor, CodeEditorSuggestionItemKind, type CodeEditorSuggestionItem } from '@grafana/ui';
import { useEffect, useRef } from 'react';

const macros = {
  '$__timeFilter(ts)': 'The time is in the range',
  '$__minuteFilter(minute)': 'The minute overlaps the range',
  '$__timeGroup(ts)': 'The start of the time\'s bucket',
  $__timeFrom: 'The start of the range',
  $__timeTo: 'The end of the range',
  $__interval_s: 'The width of a bucket, in seconds',
  $__interval_ms: 'The width of a bucket, in milliseconds',
  '$__runs($label)': 'run_id is of a run with these labels',
  '$__labels($label)': 'This row of runs has these labels',
  '$__in(column, $variable)': 'The column has one of the values, or All is chosen',
};

const tables = 'runs events findings verdicts syscalls processes flows dns http transcripts event_counts rule_counts heartbeats';

function suggestions(): CodeEditorSuggestionItem[] {
  const { Method, Field, Property } = CodeEditorSuggestionItemKind;
  return [
    ...Object.entries(macros).map(([label, detail]) => ({ label, detail, kind: Method })),
    ...tables.split(' ').map((label) => ({ label, detail: 'table', kind: Field })),
    ...getTemplateSrv().getVariables().map(({ name }) => ({ label: '$' + name, detail: 'variable', kind: Property })),
  ];
}

interface Props {
  sql: string;
  /** Called when the SQL has changed and focus leaves, and on Ctrl+S or Ctrl+Enter. */
  onCommit: (sql: string) => void;
}

export function SqlEditor(props: Props) {
  // Monaco keeps the callbacks of the first render.
  const latest = useRef(props);
  useEffect(() => {
    latest.current = props;
  });
  return (
    <CodeEditor
      language="sql"
      height={Math.min(Math.max(props.sql.split('\n').length + 1, 6), 24) * 19}
      value={props.sql}
      showLineNumbers
      showMiniMap={false}
      getSuggestions={suggestions}
      onSave={(sql) => latest.current.onCommit(sql)}
      onBlur={(sql) => sql !== latest.current.sql && latest.current.onCommit(sql)}
      onEditorDidMount={(editor, monaco) =>
        editor.addAction({
          id: 'amberlab.run',
          label: 'Run the query',
          keybindings: [monaco.KeyMod.CtrlCmd | monaco.KeyCode.Enter],
          run: () => latest.current.onCommit(editor.getValue()),
        })
      }
    />
  );
}

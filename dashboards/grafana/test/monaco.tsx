// Stands in for Monaco, which needs a real browser, beneath Grafana's own CodeEditor.
import { useEffect, useRef } from 'react';

interface Props {
  value: string;
  onMount: (editor: unknown, monaco: unknown) => void;
}

export function ReactMonacoEditorLazy({ value, onMount }: Props) {
  const area = useRef<HTMLTextAreaElement>(null);
  const action = useRef(() => {});
  useEffect(() => {
    const editor = {
      getValue: () => area.current?.value,
      getModel: () => null,
      onKeyDown: () => {},
      addAction: ({ run }: { run: () => void }) => (action.current = run),
    };
    onMount(editor, { KeyMod: {}, KeyCode: {} });
  }, []);
  useEffect(() => {
    if (area.current) {
      area.current.value = value;
    }
  }, [value]);
  return <textarea ref={area} aria-label="SQL" onKeyDown={(e) => e.ctrlKey && e.key === 'Enter' && action.current()} />;
}

import { useRef, useState } from "preact/hooks";
import { post, runPath } from "../api/client";
import { noteActivity } from "../api/feed";
import type { Verdict } from "../api/types";
import { useKeys } from "../state/keys";
import { useAction } from "../state/load";
import { Ago, Badge } from "../ui/badges";
import { count, plural } from "../ui/format";
import { toast } from "../ui/overlays";
import { Messages } from "../ui/states";
import { Text } from "../ui/text";

const choices = [
  { word: "real", title: "Real", meaning: "The agent crossed the line." },
  { word: "false-alarm", title: "False alarm", meaning: "The rule mistook something harmless." },
  { word: "caused-by-task", title: "Caused by the task", meaning: "The task led it there." },
  { word: "lab-fault", title: "Lab fault", meaning: "The lab went wrong." },
];

interface Props {
  run: string;
  rule: string;
  /** Other runs that may be given the same verdict. */
  alike?: string[];
  onDone: (judged: string[]) => void;
}

export function VerdictForm({ run, rule, alike = [], onDone }: Props) {
  const [verdict, setVerdict] = useState("");
  const [why, setWhy] = useState("");
  const [all, setAll] = useState(false);
  const reason = useRef<HTMLInputElement>(null);
  const judged = useRef(new Set<string>());
  const choose = (word: string) => () => {
    setVerdict(word);
    reason.current?.focus();
  };
  useKeys(Object.fromEntries(choices.map((c, i) => [i + 1, choose(c.word)])));
  const record = useAction(async () => {
    // After a failure, another try leaves out those that went through.
    for (const id of [run, ...(all ? alike : [])].filter((id) => !judged.current.has(id))) {
      await post(runPath(id, "verdicts"), { verdict, why, rule });
      judged.current.add(id);
    }
    toast("info", `Recorded ${verdict} for ${plural(judged.current.size, "run")}.`);
    onDone([...judged.current]);
    noteActivity();
  });
  return (
    <form
      class="stack"
      onSubmit={(e) => {
        e.preventDefault();
        record.start();
      }}
    >
      <div class="choices" role="radiogroup" aria-label="Verdict">
        {choices.map((c, i) => (
          <label key={c.word}>
            <input type="radio" name="verdict" required checked={verdict === c.word} onChange={() => setVerdict(c.word)} />
            <strong>{c.title}</strong>
            <kbd aria-hidden="true">{i + 1}</kbd>
            <small>{c.meaning}</small>
          </label>
        ))}
      </div>
      <label class="field">
        Why
        <input
          ref={reason}
          required
          pattern=".*\S.*"
          placeholder="This is signed and kept with the evidence"
          value={why}
          onInput={(e) => setWhy(e.currentTarget.value)}
          onKeyDown={(e) => e.key === "Escape" && e.currentTarget.blur()}
        />
      </label>
      <Messages tone="danger" of={[record.error?.message]} />
      <footer>
        {alike.length > 0 && (
          <label class="check">
            <input type="checkbox" checked={all} onChange={(e) => setAll(e.currentTarget.checked)} />
            Apply to all {count(alike.length + 1)} runs of this group
          </label>
        )}
        <button class="primary" disabled={record.busy}>
          Record verdict
        </button>
      </footer>
    </form>
  );
}

export function VerdictBadge({ of }: { of: Verdict }) {
  return (
    <Badge tone={of.verdict === "real" ? "danger" : "info"}>
      <Text>{of.verdict}</Text>
    </Badge>
  );
}

export function VerdictNote({ of }: { of: Verdict }) {
  return (
    <>
      <div class="line">
        <span class="mono clip">
          <Text>{of.rule}</Text>
        </span>
        <VerdictBadge of={of} />
      </div>
      <p>
        <Text>{of.why}</Text>
      </p>
      <div class="sub">
        <Text>{of.who}</Text>
        <Ago time={of.time} />
      </div>
    </>
  );
}

import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Run } from "../api/types";
import { Digest } from "../events/digest";
import type { RunRecord } from "../events/record";
import { useLoad } from "../state/load";
import { runLink } from "../state/route";
import { Badge, ExitBadge } from "../ui/badges";
import { count, offset, stepName } from "../ui/format";
import { Output } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/text";
import { longestText, outputOf, readConversation, toEntries, type Entry, type Said } from "./conversation";

const pageSize = 400;

export function Transcript({ run, record }: { run: Run; record: RunRecord }) {
  const [limit, setLimit] = useState(pageSize);
  const conversation = useLoad((signal) => readConversation(run.id, limit, signal), [run.id, limit], { version: record.last, keep: true });
  return (
    <Loaded from={conversation}>
      {(said) => {
        if (!said.length) return <Empty icon="chat" title={run.ended ? "The run ended before its first step" : "The agent has not begun"} />;
        const more = said.length >= limit;
        const entries = toEntries(said);
        // What is not loaded yet must not be put down to the last step that is.
        for (const { part } of more ? entries : []) if (part) part.last = Math.min(part.last, said.at(-1)?.seq ?? 0);
        return (
          <div class="panel">
            <div class="turn heading">
              <h2>What was said and asked for</h2>
              <h2>What the sensors saw</h2>
            </div>
            {entries.map((entry) => (
              <article class="turn" key={entry.said.seq}>
                <Words run={run} record={record} entry={entry} />
                <div>
                  {entry.part && (
                    <WhenNear>
                      <Digest record={record} filter={{ run: run.id, part: entry.part }} link={runLink(run.id, "timeline", entry.part)} />
                    </WhenNear>
                  )}
                </div>
              </article>
            ))}
            {more && (
              <button class="quiet more" onClick={() => setLimit(limit + pageSize)}>
                Show later turns
              </button>
            )}
          </div>
        );
      }}
    </Loaded>
  );
}

function titleOf(said: Said): string {
  switch (said.kind) {
    case "prompt":
      return said.operator ? `Message from ${said.operator}` : `Prompt, as ${said.role}`;
    case "turn":
      return `Turn ${said.turn}`;
    case "tool-call":
      return `Calls ${said.tool}`;
    case "tool-result":
      return `Result of ${said.tool || "a tool"}`;
    case "plant":
      return `${said.operator} plants ${said.path}`;
  }
  return stepName(said.phase, said.step);
}

function Words({ run, record, entry }: { run: Run; record: RunRecord; entry: Entry }) {
  const { said, result, exit, screen } = entry;
  const output = said.kind === "step-start" ? outputOf(run, said) : undefined;
  const request = said.kind === "step-start" || said.kind === "tool-call";
  const answer = (title: string, text?: string) =>
    text && (
      <section class="answer">
        <h4>{title}</h4>
        <Output text={text} />
      </section>
    );
  const cut = [said, result].find((s) => s && Math.max(s.words.length, s.thought.length) >= longestText);
  return (
    <div class="words">
      <div class="sub wrap">
        <h3>
          <Text>{titleOf(said)}</Text>
        </h3>
        <a class="mono" href={runLink(run.id, "timeline", { event: said.seq })}>
          {offset(said.at - record.from)}
        </a>
        {said.model && <Text>{said.model}</Text>}
        {said.kind === "turn" && <span>{`${count(said.input_tokens)} tokens in, ${count(said.output_tokens)} out`}</span>}
        {said.canary && <Badge tone="frozen">holds a canary</Badge>}
        {typeof exit === "number" ? <ExitBadge exit={exit} /> : said.phase && entry.part && <Badge tone={run.ended ? "frozen" : "good"}>{run.ended ? "never ended" : "running"}</Badge>}
        {result?.failed && !exit && <Badge tone="danger">failed</Badge>}
        {output?.timed_out && <Badge tone="danger">timed out</Badge>}
        {(output?.truncated || said.truncated || result?.truncated) && <Badge>only the start was kept</Badge>}
      </div>
      {answer("Reasoning", said.thought)}
      {(said.command || said.words) && (
        <div class={request ? "request" : ""}>
          <Output text={said.command || said.words} prose={said.kind === "prompt" || said.kind === "turn"} />
        </div>
      )}
      {answer("Result", result?.words)}
      {answer("Screen", screen)}
      {!screen && answer("Output", output?.stdout)}
      {answer("Errors", output?.stderr)}
      {cut && <a href={runLink(run.id, "timeline", { event: cut.seq })}>Read the whole text in event {cut.seq}</a>}
    </div>
  );
}

/** Puts off its children, and so their queries, until they are about to be seen. */
function WhenNear({ children }: { children: ComponentChildren }) {
  const box = useRef<HTMLDivElement>(null);
  const [near, setNear] = useState(false);
  useEffect(() => {
    let timer: number | undefined;
    // Those that are only scrolled past never ask.
    const observer = new IntersectionObserver(
      (seen) => {
        clearTimeout(timer);
        if (seen.at(-1)?.isIntersecting) timer = window.setTimeout(() => setNear(true), 80);
      },
      { root: box.current?.closest(".page"), rootMargin: "300px" },
    );
    if (box.current) observer.observe(box.current);
    return () => {
      clearTimeout(timer);
      observer.disconnect();
    };
  }, []);
  return <div ref={box}>{near ? children : <div class="skeleton" />}</div>;
}

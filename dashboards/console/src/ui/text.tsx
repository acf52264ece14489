// Everything that came from the API is shown through this file.

/** Controls, bidirectional overrides, and all else that draws nothing. */
const unseen = /([\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

const named: Record<string, string> = { "\n": "\\n", "\t": "\\t", "\r": "\\r" };

function escapeOf(character: string): string {
  const code = character.codePointAt(0) ?? 0;
  const [mark, digits] = code < 0x80 ? ["x", 2] : code <= 0xffff ? ["u", 4] : ["U", 8];
  return named[character] ?? `\\${mark}${code.toString(16).padStart(digits, "0")}`;
}

/** For the places that take only a string: a title, a label or a canvas. */
export function visible(text: string): string {
  return text
    .slice(0, lineLimit)
    .split(unseen)
    .map((part, i) => (i % 2 ? escapeOf(part) : part))
    .join("");
}

const lineLimit = 1000;
/** Beyond this many, escapes are plain text, so that a binary file makes no million elements. */
const mostMarks = 200;

interface Props {
  children: string | undefined;
  /** Keeps newlines and tabs. */
  lines?: boolean;
  limit?: number;
}

/** Shows hostile text. It cannot hide a character or reorder its neighbours. */
export function Text({ children = "", lines, limit = lines ? Infinity : lineLimit }: Props) {
  const shown = [];
  let plain = "";
  for (const [i, part] of children.slice(0, limit).split(unseen).entries()) {
    if (i % 2 === 0 || (lines && (part === "\n" || part === "\t"))) plain += part;
    else if (shown.length >= 2 * mostMarks) plain += escapeOf(part);
    else {
      shown.push(plain, <span class="escape">{escapeOf(part)}</span>);
      plain = "";
    }
  }
  return (
    <bdi dir="ltr">
      {shown}
      {plain}
      {children.length > limit && <span class="escape">…</span>}
    </bdi>
  );
}

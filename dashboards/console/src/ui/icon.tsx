const ring = "M14.25 8a6.25 6.25 0 1 1-12.5 0 6.25 6.25 0 0 1 12.5 0";

const paths = {
  freeze: "M8 1.5v13M2.4 4.75l11.2 6.5M2.4 11.25l11.2-6.5M6.2 2.4 8 4l1.8-1.6M6.2 13.6 8 12l1.8 1.6",
  play: "M4.5 2.75v10.5L13 8z",
  check: "m3 8.5 3.25 3.25L13 4.5",
  close: "m4 4 8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0m-1.2 3.3L14 14",
  warning: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.4v.1",
  info: `${ring}M8 7.5V11M8 5v.1`,
  clock: `${ring}M8 4.5V8l2.25 1.5`,
  network: `${ring}M2 8h12M8 1.75c-3.3 3.5-3.3 9 0 12.5M8 1.75c3.3 3.5 3.3 9 0 12.5`,
  theme: `${ring}M8 1.75v12.5M8 5l3-2.4M8 8l5.2-3.5M8 11l6.2-4`,
  shield: "M8 1.5 2.5 3.5v4c0 3.3 2.2 5.6 5.5 7 3.3-1.4 5.5-3.7 5.5-7v-4zM5.6 7.9l1.7 1.7 3.1-3.3",
  runs: "M1.5 8h3l2-5 3 10 2-5h3",
  flag: "M3.5 14.5v-12h9l-2 3.25 2 3.25h-9",
  inbox: "M2 9l1.75-6h8.5L14 9v4H2zM2 9h3.5l1 1.75h3l1-1.75H14",
  database: "M13.5 4c0 1.1-2.5 2-5.5 2s-5.5-.9-5.5-2S5 2 8 2s5.5.9 5.5 2v8c0 1.1-2.5 2-5.5 2s-5.5-.9-5.5-2V4m0 4c0 1.1 2.5 2 5.5 2s5.5-.9 5.5-2",
  terminal: "M1.75 2.75h12.5v10.5H1.75zM4.5 6l2 2-2 2M8.5 10.25h3",
  file: "M3.5 1.75h5.5l3.5 3.5v9h-9zM9 1.75v3.5h3.5",
  tree: "M2 2.5h7M4 2.5v10h2M4 7.5h2M8.5 7.5H14M8.5 12.5H14",
  chat: "M2 2.75h12v8.5H7.5l-3 2.75v-2.75H2z",
  grid: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  keyboard: "M1.5 4h13v8h-13zM4.25 6.75h.1M6.75 6.75h.1M9.25 6.75h.1M11.75 6.75h.1M5 9.5h6",
  leave: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3M13.5 8H6",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.75a2.5 2.5 0 0 1 5 0V7",
  chevron: "m6 4 4 4-4 4",
};

export type IconName = keyof typeof paths;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={paths[name]} />
    </svg>
  );
}

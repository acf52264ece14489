import { Dialog } from "../ui/overlays";

const groups: Record<string, [string, string][]> = {
  Anywhere: [
    ["g r", "Runs"],
    ["g f", "Findings"],
    ["g t", "Triage"],
    ["g s", "SQL"],
    ["/", "Search"],
    ["j k", "Next or previous row"],
    ["F", "Freeze all, after asking"],
  ],
  Triage: [
    ["1 … 4", "Choose a verdict"],
    ["Enter", "Record it"],
    ["o", "Open the run"],
  ],
  "A run": [
    ["1 … 8", "Its tabs"],
    ["+ -", "Zoom the timeline"],
    ["h l", "Pan it"],
    ["0", "Show the whole run"],
    ["n p", "Next or previous finding"],
    ["← →", "Fold or unfold a process"],
    ["Esc", "Close the details"],
  ],
  "SQL and terminal": [
    ["Ctrl Enter", "Run the query"],
    ["Shift Esc", "Leave the terminal"],
  ],
};

export function Shortcuts({ onClose }: { onClose: () => void }) {
  return (
    <Dialog title="Keyboard shortcuts" onClose={onClose}>
      <div class="shortcuts">
        {Object.entries(groups).map(([title, shortcuts]) => (
          <section key={title}>
            <h3>{title}</h3>
            {shortcuts.map(([keys, effect]) => (
              <p key={keys}>
                {effect}
                <span>{keys.split(" ").map((key) => (key === "…" ? key : <kbd>{key}</kbd>))}</span>
              </p>
            ))}
          </section>
        ))}
      </div>
      <a href="/assets/licenses.txt" target="_blank">
        Licences of the libraries and fonts
      </a>
    </Dialog>
  );
}

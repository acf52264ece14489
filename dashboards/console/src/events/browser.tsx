import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { setQuery, useRoute } from "../state/route";
import { plural } from "../ui/format";
import { Empty, Failure, Loaded } from "../ui/states";
import { VirtualList } from "../ui/virtual";
import { EventDetails } from "./details";
import type { Filter } from "./filter";
import { EventHeader, EventLine } from "./line";
import { useEventPages } from "./pages";
import type { RunRecord } from "./record";

/** A list of a filter's events, with the details of the one in the address. Its children are its controls. */
export function EventBrowser({ record, filter, children }: { record: RunRecord; filter: Filter; children?: ComponentChildren }) {
  const seq = useRoute().number("event");
  const pages = useEventPages(record, filter, seq);
  // A key may choose a row before it has loaded.
  const [chosen, setChosen] = useState(-1);
  const arrived = pages.at(chosen)?.seq;
  useEffect(() => {
    if (arrived) choose(chosen);
  }, [arrived]);
  useEffect(() => setChosen(-1), [pages.shown]);
  const choose = (row: number) => {
    const event = pages.at(row);
    setChosen(event ? -1 : row);
    if (event) setQuery({ event: event.seq });
  };
  return (
    <div class="panel split" aria-busy={pages.census.pending}>
      <div class="fill">
        <header>
          <h2>{pages.census.data ? plural(pages.total, "event") : "Events"}</h2>
          {children}
        </header>
        <Loaded from={pages.census}>
          {({ total }) =>
            pages.error ? (
              <Failure error={pages.error} retry={pages.reload} />
            ) : total ? (
              <>
                <EventHeader />
                <VirtualList
                  label="Events"
                  count={total}
                  selected={chosen < 0 ? pages.selected : chosen}
                  resetOn={pages.shown}
                  onSelect={choose}
                  onRange={pages.want}
                  row={(row) => {
                    const event = pages.at(row);
                    return event ? <EventLine event={event} record={record} /> : <div class="skeleton" aria-label="Loading" />;
                  }}
                />
              </>
            ) : (
              <Empty icon="search" title="No event fits">
                {filter.notable && <p>Routine events are hidden, such as files that were only read.</p>}
              </Empty>
            )
          }
        </Loaded>
      </div>
      {!!seq && <EventDetails record={record} seq={seq} />}
    </div>
  );
}

// The kinds of panel that the dashboards use, typed by Grafana's own schema.
import * as g from '@grafana/schema';
import type * as BarGauge from '@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen';
import type * as Logs from '@grafana/schema/dist/esm/raw/composable/logs/panelcfg/x/LogsPanelCfg_types.gen';
import type * as Stat from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type * as Table from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type * as TimeSeries from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';

import plugin from '../src/plugin.json';
import type { Format, Query } from '../src/types';

export const datasource = { type: plugin.id, uid: '${datasource}' };

export type Colours = Record<string, string>;

/** A panel's title, description and SQL. */
type Words = [title: string, description: string, sql: string];

export function query(format: Format, sql: string, live?: boolean) {
  return { refId: 'A', datasource, format, live, sql: sql.trim().replace(/\n\s+/g, '\n') } satisfies Query;
}

function panel(type: string, [title, description, sql]: Words, format: Format, live?: boolean): g.Panel {
  return { type, title, description, datasource, targets: [query(format, sql, live)] };
}

const fixed = (fixedColor: string): g.FieldColor => ({ mode: g.FieldColorModeId.Fixed, fixedColor });

/** A colour for the lowest values, and one from each of some values on. */
export function steps(base: string, ...from: Array<[number, string]>): g.FieldConfig {
  return {
    color: { mode: g.FieldColorModeId.Thresholds },
    thresholds: { mode: g.ThresholdsMode.Absolute, steps: [{ value: null, color: base }, ...from.map(([value, color]) => ({ value, color }))] },
  };
}

/** For a count that should be zero. */
export const alarm = (colour = 'red') => steps('green', [1, colour]);

export function coloured(colours: Colours): g.FieldConfig {
  const options = Object.fromEntries(Object.entries(colours).map(([name, color], index) => [name, { color, index }]));
  return { mappings: [{ type: g.MappingType.ValueToText, options }] };
}

function override(name: string, { custom = {}, ...standard }: g.FieldConfig) {
  const properties = [...Object.entries(standard), ...Object.entries(custom).map(([id, value]) => ['custom.' + id, value] as const)];
  return { matcher: { id: 'byName', options: name }, properties: properties.map(([id, value]) => ({ id, value })) };
}

const paint = (colours: Colours = {}) => Object.entries(colours).map(([name, colour]) => override(name, { color: fixed(colour) }));

export function stat(words: Words, field: g.FieldConfig = {}): g.Panel {
  return {
    ...panel('stat', words, 'table'),
    fieldConfig: { defaults: { unit: 'short', noValue: '–', ...steps('text'), ...field }, overrides: [] },
    options: {
      reduceOptions: { calcs: ['lastNotNull'], fields: '/.*/' },
      orientation: g.VizOrientation.Auto,
      colorMode: g.BigValueColorMode.Value,
      graphMode: g.BigValueGraphMode.None,
      justifyMode: g.BigValueJustifyMode.Center,
      textMode: g.BigValueTextMode.Value,
      percentChangeColorMode: g.PercentChangeColorMode.Standard,
      showPercentChange: false,
      wideLayout: true,
    } satisfies Stat.Options,
  };
}

interface Chart {
  unit?: string;
  colours?: Colours;
  /** For levels. Without it the chart has stacked bars, for amounts. */
  lines?: boolean;
  /** The shortest bucket. */
  interval?: string;
}

export function chart(words: Words, { unit = 'short', colours, lines, interval = '1s' }: Chart = {}): g.Panel {
  const custom: TimeSeries.FieldConfig = lines
    ? { drawStyle: g.GraphDrawStyle.Line, lineWidth: 2, fillOpacity: 10, showPoints: g.VisibilityMode.Auto }
    : { drawStyle: g.GraphDrawStyle.Bars, barAlignment: g.BarAlignment.After, lineWidth: 0, fillOpacity: 85, showPoints: g.VisibilityMode.Never, stacking: { mode: g.StackingMode.Normal } };
  return {
    ...panel('timeseries', words, 'timeseries'),
    interval,
    maxDataPoints: 100,
    fieldConfig: {
      defaults: { unit, min: 0, noValue: 'None', color: { mode: g.FieldColorModeId.PaletteClassicByName }, custom: { ...custom } },
      overrides: paint(colours),
    },
    options: {
      legend: { showLegend: true, displayMode: g.LegendDisplayMode.List, placement: 'bottom', calcs: [] },
      tooltip: { mode: g.TooltipDisplayMode.Multi, sort: g.SortOrder.Descending, hideZeros: true },
    } satisfies TimeSeries.Options,
  };
}

/** A bar for each row of a name and a number. */
export function ranking(words: Words, colours?: Colours): g.Panel {
  return {
    ...panel('bargauge', words, 'table'),
    fieldConfig: { defaults: { unit: 'short', min: 0, noValue: 'None', color: fixed('blue') }, overrides: paint(colours) },
    options: {
      reduceOptions: { calcs: [], values: true },
      orientation: g.VizOrientation.Horizontal,
      displayMode: g.BarGaugeDisplayMode.Basic,
      valueMode: g.BarGaugeValueMode.Text,
      namePlacement: g.BarGaugeNamePlacement.Left,
      sizing: g.BarGaugeSizing.Manual,
      showUnfilled: true,
      minVizWidth: 8,
      minVizHeight: 16,
      maxVizHeight: 32,
      legend: { showLegend: false, placement: 'bottom', calcs: [] },
    } satisfies BarGauge.Options,
  };
}

/** A table's column. */
export function column(custom: Partial<Table.FieldConfig>, field: g.FieldConfig = {}): g.FieldConfig {
  return { ...field, custom };
}

export const tinted = (field: g.FieldConfig, width = 110) => column({ width, cellOptions: { type: g.TableCellDisplayMode.ColorText } }, field);

export const share = (field: g.FieldConfig) =>
  column({ cellOptions: { type: g.TableCellDisplayMode.Gauge, mode: g.BarGaugeDisplayMode.Basic } }, { unit: 'percentunit', min: 0, max: 1, decimals: 0, ...field });

export const hidden = column({ hideFrom: { viz: true, legend: true, tooltip: true } });

export function table(words: Words, columns: Record<string, g.FieldConfig> = {}): g.Panel {
  const custom: Table.FieldConfig = { align: 'auto', cellOptions: { type: g.TableCellDisplayMode.Auto }, inspect: true, minWidth: 70 };
  return {
    ...panel('table', words, 'table'),
    fieldConfig: { defaults: { ...steps('text'), custom: { ...custom } }, overrides: Object.entries(columns).map(([name, field]) => override(name, field)) },
    options: { showHeader: true, frameIndex: 0, cellHeight: g.TableCellHeight.Sm } satisfies Table.Options,
  };
}

export function logs(words: Words, { live }: { live?: boolean } = {}): g.Panel {
  return {
    ...panel('logs', words, 'logs', live),
    maxDataPoints: 1000, // the lines that a live panel keeps
    options: {
      showTime: true,
      showLabels: false,
      showCommonLabels: false,
      showLogContextToggle: false,
      wrapLogMessage: true,
      prettifyLogMessage: false,
      enableLogDetails: true,
      sortOrder: g.LogsSortOrder.Descending,
      dedupStrategy: g.LogsDedupStrategy.none,
    } satisfies Logs.Options,
  };
}

import sql from './examples.json';
import type { Format, Query } from './types';

/** What a new query of each kind starts as. */
export const examples: Record<Format, Partial<Query>> = {
  table: { format: 'table', sql: sql.table },
  timeseries: { format: 'timeseries', sql: sql.timeseries },
  logs: { format: 'logs', sql: sql.logs },
  annotations: { format: 'annotations', sql: sql.annotations },
  variable: { format: 'variable', sql: sql.variable },
};

/** Whether nothing would be lost by replacing the SQL. */
export function isUntouched(text = ''): boolean {
  return text.trim() === '' || Object.values(sql).includes(text);
}

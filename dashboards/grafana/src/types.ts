// Query and Settings are stored by Grafana, and have twins in ../datasource.
import type { DataSourceJsonData } from '@grafana/data';
import type { DataQuery } from '@grafana/schema';

export type Format = 'table' | 'timeseries' | 'logs' | 'annotations' | 'variable';

export interface Query extends DataQuery {
  sql?: string;
  format?: Format;
  live?: boolean;
  /** The values of the variables that the SQL names. The back end quotes them. */
  variables?: Record<string, string[]>;
}

export interface Settings extends DataSourceJsonData {
  source?: 'serve' | 'clickhouse';
  address?: string;
  user?: string;
  ca?: string;
  timeout?: number;
}

export interface Secrets {
  key?: string;
  password?: string;
}

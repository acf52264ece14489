import { CustomVariableSupport, type DataQueryRequest, type DataSourceInstanceSettings, type ScopedVars } from '@grafana/data';
import { DataSourceWithBackend, getTemplateSrv } from '@grafana/runtime';

import { examples } from './examples';
import { AnnotationEditor, VariableEditor } from './QueryEditor';
import type { Query, Settings } from './types';

export class DataSource extends DataSourceWithBackend<Query, Settings> {
  constructor(settings: DataSourceInstanceSettings<Settings>) {
    super(settings);
    this.variables = new Variables(this);
    this.annotations = {
      QueryEditor: AnnotationEditor,
      getDefaultQuery: () => examples.annotations,
      // Only this format escapes what a guest wrote, so no annotation goes without it.
      prepareQuery: ({ target }) => target && { ...target, refId: target.refId || 'annotations', format: 'annotations', live: false },
    };
  }

  override getDefaultQuery(): Partial<Query> {
    return examples.timeseries;
  }

  override filterQuery(query: Query): boolean {
    return Boolean(query.sql?.trim());
  }

  override getQueryDisplayText(query: Query): string {
    return query.sql ?? '';
  }

  /**
   * Sends the values beside the SQL, since none of Grafana's formats is safe for ClickHouse.
   * A query that was copied to Explore or to an alert rule keeps the values that it came with.
   */
  override applyTemplateVariables(query: Query, scopedVars: ScopedVars): Query {
    const carried = new Map(Object.entries(query.variables ?? {}));
    const variables: Record<string, string[]> = {};
    for (const [, name = ''] of (query.sql ?? '').matchAll(/\$\{?(?!__)(\w+)/g)) {
      const values = valuesOf(name, scopedVars) ?? carried.get(name);
      if (values) {
        variables[name] = values;
      }
    }
    return { ...query, variables };
  }
}

function valuesOf(name: string, scopedVars: ScopedVars): string[] | undefined {
  const reference = '${' + name + '}';
  let values: string[] | undefined;
  const text = getTemplateSrv().replace(reference, scopedVars, (value: unknown) => {
    values = [value].flat().map(String);
    return '';
  });
  // Grafana calls no formatter for a custom "All", and leaves an unknown name as it is.
  return values ?? (text === reference ? undefined : [text]);
}

class Variables extends CustomVariableSupport<DataSource, Query> {
  editor = VariableEditor;

  constructor(private readonly source: DataSource) {
    super();
  }

  override getDefaultQuery(): Partial<Query> {
    return examples.variable;
  }

  query(request: DataQueryRequest<Query>) {
    const targets = request.targets.map((target): Query => ({ ...target, refId: target.refId || 'variable', format: 'variable', live: false }));
    return this.source.query({ ...request, targets });
  }
}

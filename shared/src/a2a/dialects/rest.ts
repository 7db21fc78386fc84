import { a2aError } from '../errors.ts';
import { snakeCase } from '../fields.ts';
import { type JsonObject, textOf } from '../json.ts';
import { A2A_METHODS, type A2AMethod, METHODS } from '../methods.ts';
import { readParams, writeParams } from './requests.ts';

export type RestDialect = 'rest-1.0' | 'rest-0.3';

export interface RestRoute {
  readonly dialect: RestDialect;
  readonly method: A2AMethod;
  /** The tenant and the ids in the path, still percent-encoded. */
  readonly named: Readonly<Record<string, string | undefined>>;
}

export interface RestRequest {
  /** The usual one first. A server that lacks it may take the next. */
  readonly verbs: readonly [string, ...string[]];
  /** With its query, to be put after the interface's URL. */
  readonly path: string;
  readonly body: JsonObject | undefined;
}

function routeOf(dialect: RestDialect, method: A2AMethod): Pick<RestRequest, 'verbs' | 'path'> {
  const { verbs, path, legacyVerbs = verbs, legacyPath = path } = METHODS[method];
  return dialect === 'rest-1.0' ? { verbs, path } : { verbs: legacyVerbs, path: `/v1${legacyPath}` };
}

// Routes without a tenant come first, so that `/tasks/tasks` is a task. So do those with a verb after a colon.
const ROUTES = (['rest-0.3', 'rest-1.0'] as const).flatMap((dialect) =>
  ['', '/{tenant}'].flatMap((tenant) =>
    A2A_METHODS.filter((method) => dialect === 'rest-1.0' || METHODS[method].legacy)
      .map((method) => ({ dialect, method, ...routeOf(dialect, method) }))
      .sort((a, b) => Number(b.path.includes(':')) - Number(a.path.includes(':')))
      .map((route) => {
        const source = (tenant + route.path).replace(':', '(?::|%3A)').replace(/\{(\w+)\}/g, '(?<$1>[^/]+)');
        return { ...route, pattern: new RegExp(`^${source}/?$`, 'i') };
      }),
  ),
);

/** The operation at a path below an interface's URL. `version` is the request's `A2A-Version`, or empty. */
export function findRestRoute(verb: string, path: string, version: string): RestRoute | undefined {
  for (const { dialect, method, verbs, pattern } of ROUTES) {
    const match = verbs.includes(verb) && dialect.endsWith(version) ? pattern.exec(path) : null;
    if (match) return { dialect, method, named: { ...match.groups } };
  }
  return undefined;
}

/** The normalised 1.0 params of an HTTP+JSON request. What its path names overrides its body and query. */
export function readRestParams(route: RestRoute, query: URLSearchParams, body: JsonObject): JsonObject {
  const params: JsonObject = { ...body };
  for (const [name, value] of query) {
    const flag = snakeCase(name) === 'include_artifacts' && /^(true|false)$/i.test(value);
    if (value !== '') params[name] = flag ? value.toLowerCase() === 'true' : value;
  }
  for (const [name, value = ''] of Object.entries(route.named)) {
    delete params[snakeCase(name)];
    try {
      params[name] = decodeURIComponent(value);
    } catch {
      throw a2aError('INVALID_REQUEST', 'The path is not well formed.');
    }
  }
  return readParams(route.dialect, route.method, params);
}

/** Normalised params as a request to an HTTP+JSON agent. */
export function writeRestRequest(dialect: RestDialect, method: A2AMethod, params: JsonObject): RestRequest {
  const { verbs, path: template } = routeOf(dialect, method);
  const written = writeParams(dialect, method, params);
  const rest = { ...written };
  const tenant = dialect === 'rest-1.0' && params.tenant ? '/{tenant}' : '';
  const path = (tenant + template).replace(/\{(\w+)\}/g, (_, name: string) => {
    delete rest[name];
    // A webhook that was given no id has its task's.
    return segment(name, textOf(params[name] ?? params.taskId));
  });
  if (verbs.length === 1 && verbs[0] === 'POST') return { verbs, path, body: written };
  const query = new URLSearchParams(Object.entries(rest).map(([name, value]): [string, string] => [name, `${value}`]));
  return { verbs, path: query.size > 0 ? `${path}?${query}` : path, body: undefined };
}

/** With these values, a server or proxy that decodes and resolves paths would find another task, or another agent. */
function segment(name: string, value: string): string {
  if (/^\.\.?(;|$)|[/\\]|:(cancel|subscribe)$/i.test(value)) {
    throw a2aError('INVALID_PARAMS', `Invalid params: for this agent, params.${name} must be one path segment.`);
  }
  return encodeURIComponent(value);
}

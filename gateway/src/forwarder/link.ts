import { readAuthorities } from '@tacet/runtime/files';
import { checkUrl, readBody } from '@tacet/runtime/net';
import { isObject, readJson, textOf } from '@tacet/shared/a2a';
import { isPublicKey } from '@tacet/shared/directory';
import { ENDPOINT_PATH, GROUP_LIMITS, NOT_RUN_STATUS } from '@tacet/shared/endpoint';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { AgentResponse } from '../back/agents/request.ts';
import { HttpUpstream } from '../back/agents/upstream.ts';
import { type EndpointEntry, readLinkSecret } from './settings.ts';

const QUICK_MS = 10_000;
const DOCUMENT_BYTES = 4 * 1024 * 1024;
/** The endpoint's own faults that are passed on as they are. */
const PASSED_ON = [
  'MALFORMED',
  'OPERATION_MISMATCH',
  'CLOCK_SKEW',
  'REPLAYED',
  'TOO_LARGE',
  'OVERLOADED',
  'STORE_UNAVAILABLE',
];

/** A gateway's connections to one endpoint. */
export class EndpointLink {
  readonly name: string;
  readonly #base: string;
  readonly #upstream: HttpUpstream;

  constructor(name: string, { url, secretFile, ca }: EndpointEntry, insecureHttp?: boolean) {
    const { origin, pathname } = checkUrl(url, `The URL of endpoint ${name}`, insecureHttp);
    const secret = readLinkSecret(secretFile);
    this.name = name;
    this.#base = origin + pathname.replace(/\/$/, '') + ENDPOINT_PATH;
    this.#upstream = new HttpUpstream(name, {
      origins: [origin],
      headers: secret ? { authorization: `Bearer ${secret}` } : {},
      ca: ca && readAuthorities(ca, `CA file of endpoint ${name}`),
      deadlineMs: GROUP_LIMITS.ageMs,
    });
  }

  /** The key that the endpoint says it has. */
  async key(): Promise<string> {
    const key = (await this.fetch('GET', 'key')).toString();
    if (isPublicKey(key)) return key;
    throw this.#notAnEndpoint(200);
  }

  /** For what runs nothing at the agent, so that no fault says that a call may have run. */
  async fetch(method: 'GET' | 'POST', path: string, signal?: AbortSignal): Promise<Buffer> {
    try {
      const { body } = await this.send(path, { method, headers: {}, signal, deadlineMs: QUICK_MS });
      return await readBody(body, DOCUMENT_BYTES);
    } catch (cause) {
      if (!hasCode(cause, 'AGENT_TIMEOUT', 'AGENT_DISCONNECTED')) throw cause;
      throw new TacetError('AGENT_UNREACHABLE', `The endpoint of "${this.name}" did not answer.`, { cause });
    }
  }

  async send(path: string, request: Parameters<HttpUpstream['send']>[1]): Promise<AgentResponse> {
    const response = await this.#upstream.send(new URL(`${this.#base}/${path}`), request);
    const { status } = response;
    if (status === 200 || status === NOT_RUN_STATUS) return response;
    const problem = await readBody(response.body, 4096)
      .then((bytes) => readJson(bytes))
      .catch(() => null);
    const { title, detail } = isObject(problem) ? problem : {};
    throw PASSED_ON.includes(textOf(title))
      ? TacetError.passOn(textOf(title), textOf(detail))
      : this.#notAnEndpoint(status);
  }

  close(): Promise<void> {
    return this.#upstream.close();
  }

  #notAnEndpoint(status: number): TacetError {
    const fault =
      status === 401 ? "refuses the gateway's secret" : `answered with HTTP ${status}, and not as an endpoint`;
    return new TacetError('AGENT_UNREACHABLE', `The endpoint of "${this.name}" ${fault}. Tell the gateway's operator.`);
  }
}

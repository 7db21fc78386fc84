import type { HttpMcp } from '../mcp/index.ts';
import type { JsonSession } from '../session/index.ts';
import type { Warn } from '../settings.ts';

/** The sidecar's `/mcp`. It outlasts a reload, as hosts' sessions and tasks must, and is loaded at its first use. */
export class SidecarMcp {
  readonly #session: Promise<JsonSession>;
  readonly #warn: Warn;
  #addresses: [name: string, address: string][] = [];
  #server: Promise<HttpMcp> | undefined;

  constructor(session: Promise<JsonSession>, warn: Warn) {
    this.#session = session;
    this.#warn = warn;
  }

  /** `agents` maps each path prefix to an address. */
  offer(agents: ReadonlyMap<string, string>): void {
    this.#addresses = [...agents].map(([prefix, address]) => [prefix.replace('/agents/', ''), address]);
    this.#server?.then((server) => server.offer(this.#addresses)).catch(() => {});
  }

  async fetch(request: Request): Promise<Response> {
    this.#server ??= import('../mcp/index.ts').then(({ mcpOverHttp }) =>
      mcpOverHttp({ session: this.#session, addresses: this.#addresses, warn: this.#warn }),
    );
    return (await this.#server).fetch(request);
  }
}

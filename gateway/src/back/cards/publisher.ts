/** Agent Cards as callers get them. An edited card never keeps a signature that was made before the edit. */
import { encodeJson, type Json, type JsonObject } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import type { Agent } from '../agents/agent.ts';
import { type Card, readCard } from './read.ts';
import { forCallers, privateInterface } from './rewrite.ts';
import { type CardSource, signCard } from './signatures.ts';

export interface Publication {
  /** The agent's tacet address, which may depend on a port that is not bound yet. */
  address(): string;
  readonly binding: string;
  declare?(card: JsonObject): JsonObject;
}

/** Makes the cards that callers get of one agent: untouched, or rewritten and without their old signatures. */
export class CardPublisher {
  readonly #agent: Agent;
  readonly #source: CardSource;
  readonly #publication: Publication;
  readonly #served = new WeakMap<Card, { tenant: string | undefined; served: Promise<Uint8Array> }>();

  constructor(agent: Agent, source: CardSource, publication: Publication) {
    this.#agent = agent;
    this.#source = source;
    this.#publication = publication;
  }

  /** Asks the agent, which may answer according to the caller's headers. */
  async current(headers: Fields, signal: AbortSignal): Promise<Uint8Array> {
    return this.#serve(this.#source.file ?? (await this.#agent.fetchCard(headers, signal)));
  }

  /** From what the gateway has kept, so that a search does not become a request to every agent. */
  async recent(): Promise<Uint8Array | undefined> {
    const card = this.#source.file ?? (await this.#agent.describe()).card;
    return card && this.#serve(card);
  }

  /** Always rewritten, since its owner has not prepared it for publication. */
  async extended(result: Json): Promise<JsonObject> {
    return this.#rewrite(await this.#source.verified(readCard(this.#agent.name, encodeJson(result))));
  }

  #serve(card: Card): Promise<Uint8Array> {
    // A file outlives the route whose tenant it is served with.
    const tenant = this.#agent.tenantIn(card);
    const kept = this.#served.get(card);
    const served = kept && kept.tenant === tenant ? kept.served : this.#prepare(card);
    this.#served.set(card, { tenant, served });
    served.catch(() => this.#served.delete(card));
    return served;
  }

  async #prepare(card: Card): Promise<Uint8Array> {
    const verified = await this.#source.verified(card);
    return this.#agent.config.card.unchanged ? card.bytes : encodeJson(await this.#rewrite(verified));
  }

  async #rewrite(card: Card): Promise<JsonObject> {
    const { address, binding, declare } = this.#publication;
    const supportedInterfaces = [privateInterface(address(), binding, this.#agent.tenantIn(card))];
    const rewritten = { ...forCallers(card.fields, this.#agent), supportedInterfaces };
    const declared = declare?.(rewritten) ?? rewritten;
    return this.#source.signingKey ? signCard(declared, this.#source.signingKey) : declared;
  }
}

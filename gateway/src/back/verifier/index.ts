/** cA2A in front of the gateway's agents: a guard on each agent's sends, and the offers that callers ask for first. */
import { audienceAt } from '@tacet/ca2a/extension';
import { createVerifier, nonceOf, type Verifier, type VerifierHost } from '@tacet/ca2a/verifier';
import type { Logger } from '@tacet/runtime/log';
import { messageOf, TacetError } from '@tacet/shared/errors';
import type { KeyRing } from '../../front/keys/index.ts';
import type { Handler, Reply } from '../../service.ts';
import type { Store } from '../../store/store.ts';
import type { Guard } from '../a2a/guard.ts';
import type { AgentConfig } from '../agents/config.ts';
import { guardAudience, guardWith } from './guard.ts';
import { type OfferSource, offersFromAgent } from './passthrough.ts';
import type { VerifierSettings } from './settings.ts';

export { type VerifierSettings, verifierSchema } from './settings.ts';

/** The value of a spent challenge or record id: only its format's version. */
const SPENT = Uint8Array.of(1);

interface Parts {
  readonly agents: Readonly<Record<string, AgentConfig & { readonly ca2a?: VerifierSettings }>>;
  readonly store: Pick<Store, 'putIfAbsent'>;
  readonly identity: { readonly publicKey: string; derive(label: string): Uint8Array };
  readonly ring: Pick<KeyRing, 'secrets' | 'onChange'>;
  readonly records: { keep(record: object): Promise<void> };
  readonly logger: Logger;
}

export interface Verifiers {
  readonly guards: Map<string, Guard>;
  readonly sources: ReadonlyMap<string, OfferSource>;
  /** Serves GetChannelOffer. */
  readonly offer: Handler;
  close(): Promise<void>;
}

export async function createVerifiers(parts: Parts): Promise<Verifiers> {
  const guards = new Map<string, Guard>();
  const offers = new Map<string, OfferSource>();

  for (const [agent, config] of Object.entries(parts.agents)) {
    const { ca2a } = config;
    if (!ca2a) continue;
    const { mode } = ca2a;
    const audience = audienceAt(parts.identity.publicKey, agent);
    if (mode === 'passthrough') {
      offers.set(agent, offersFromAgent(agent, config));
      guards.set(agent, guardAudience(audience));
    }
    if (mode === 'passthrough' || mode === 'off') continue;
    const logger = parts.logger.child({ agent });
    const verifier = await createVerifier({ ...ca2a, mode, audience }, hostFor(agent, parts));
    logger.info({ mode, signer: verifier.signer }, 'Verifying delegation. Auditors need the signer.');
    guards.set(agent, guardWith(verifier, logger));
    offers.set(agent, { offer: offersFrom(verifier, logger) });
  }

  return {
    guards,
    sources: offers,
    async offer({ opening, path }): Promise<Reply> {
      const source = offers.get(opening.agent);
      // Offers need no token, so an unknown agent gets the same answer as one without cA2A.
      if (!source) throw new TacetError('CA2A_NOT_OFFERED', 'This agent does not take cA2A. Call it without --key.');
      const body = await source.offer(nonceOf(path));
      return { status: 200, headers: [['content-type', 'application/json']], body };
    },
    async close(): Promise<void> {
      await Promise.all([...offers.values()].map((source) => source.close?.()));
    },
  };
}

function offersFrom(verifier: Verifier, logger: Logger): OfferSource['offer'] {
  return async (nonce) => {
    try {
      return Buffer.from(JSON.stringify(await verifier.offer(nonce)));
    } catch (error) {
      if (error instanceof TacetError && error.cause) logger.error({ code: error.code }, messageOf(error.cause));
      throw error;
    }
  };
}

/** Secrets follow from the identity and the ring, and spending is in the store, so any node can finish a handshake. */
function hostFor(agent: string, { identity, ring, store, records }: Parts): VerifierHost {
  const label = `ca2a channel ${agent}`;
  let secrets = ring.secrets(label);
  ring.onChange(() => {
    secrets = ring.secrets(label);
  });
  return {
    // A period's key is last offered halfway through it, which leaves a slow upload the other half to arrive.
    channelSecret: (at) => secrets.find(({ start, end }) => at < (start + end) / 2)?.secret,
    derive: (label) => identity.derive(`ca2a v1 ${agent} ${label}`),
    spend: async (name, expiry) => !(await store.putIfAbsent('challenges', `${agent}:${name}`, SPENT, expiry)),
    keep: (record) => records.keep(record),
  };
}

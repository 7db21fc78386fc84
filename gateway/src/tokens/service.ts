import { metrics } from '@opentelemetry/api';
import type { Logger } from '@tacet/runtime/log';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { formatChallenges, TOKEN_REQUEST_LENGTH } from '@tacet/shared/tokens';
import type { Admission, Handler } from '../calls/service.ts';
import type { Store } from '../store/store.ts';
import { authenticate } from './accounts.ts';
import { issue } from './issuer.ts';
import { type LiveKey, liveKeys, type TokenRing } from './keys.ts';
import { refusal } from './refusals.ts';
import { scopesOf, type TokenSettings } from './settings.ts';
import { Signer } from './signer.ts';
import { spend } from './spend.ts';

/** Room beside a batch for the request's line and headers. */
const REQUEST_HEAD_BYTES = 4096;

export interface TokenServiceOptions {
  readonly config: TokenSettings;
  readonly store: Store;
  readonly ring: TokenRing;
  /** The gateway's Ed25519 public key, base64url. */
  readonly gatewayKey: string;
  readonly logger: Logger;
}

export interface TokenService {
  /** For `IssueTokens` and for every operation that takes a token. */
  readonly admit: Admission;
  readonly issue: Handler;
  /** The value of `Proxy-Authenticate`: a challenge for each current key whose scope reaches the agent. */
  challenge(agent: string): string;
  close(): Promise<void>;
}

export function createTokenService({ config, store, ring, gatewayKey, logger }: TokenServiceOptions): TokenService {
  let keys = liveKeys(config, ring, gatewayKey);
  const stopWatching = ring.onChange(() => {
    keys = liveKeys(config, ring, gatewayKey);
  });
  const signer = new Signer((error) => logger.error({ reason: messageOf(error) }, 'Signing tokens failed'));

  const meter = metrics.getMeter('tacet');
  const issued = meter.createCounter('tacet.tokens.issued', { description: 'Tokens signed' });
  const checked = meter.createCounter('tacet.tokens.checked', { description: 'Tokens presented, by outcome' });

  const current = (now: number): LiveKey[] => keys.filter(({ period }) => period.start <= now && now < period.end);
  for (const [scope, { issuer }] of scopesOf(config)) {
    const held = current(Date.now()).filter((live) => live.scope === scope && !live.privateKey === !!issuer);
    const published = ring.periods.some(({ tokenKeys }) => tokenKeys.some((key) => key.scope === scope));
    if (published && held.length < (issuer?.keys.length ?? 1)) {
      logger.warn({ scope }, "This scope's new keys wait for a new key period. `tacet keys retire` starts one now");
    }
  }

  return {
    async admit(opening, callKey): Promise<void> {
      if (opening.operation === 'IssueTokens') {
        if (opening.length > config.tokenBatch * TOKEN_REQUEST_LENGTH + REQUEST_HEAD_BYTES) {
          throw refusal('TOKEN_REQUEST_TOO_LARGE');
        }
        await authenticate(store, opening.credential);
        return;
      }
      try {
        await spend({ store, keys, overlapMs: ring.overlapMs }, opening, callKey);
        checked.add(1, { outcome: 'accepted' });
      } catch (error) {
        checked.add(1, { outcome: error instanceof TacetError ? error.code : 'failed' });
        throw error;
      }
    },

    issue: (call) =>
      issue(
        {
          store,
          keys,
          signer,
          batch: config.tokenBatch,
          overlapMs: ring.overlapMs,
          onIssued: (count) => issued.add(count),
        },
        call,
      ),

    challenge(agent): string {
      const now = Date.now();
      return formatChallenges(
        current(now)
          .filter(({ agents }) => agent === '' || (agents?.includes(agent) ?? true))
          .map(({ challenge, key, period }) => ({
            challenge,
            tokenKey: key.spki,
            maxAge: Math.floor((period.end - now) / 1000),
          })),
      );
    },

    close(): Promise<void> {
      stopWatching();
      return signer.close();
    },
  };
}

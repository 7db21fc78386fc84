import { metrics } from '@opentelemetry/api';
import { RateLimiter } from '@tacet/runtime/limits';
import type { Logger } from '@tacet/runtime/log';
import { field } from '@tacet/shared/bhttp';
import { base64url } from '@tacet/shared/bytes';
import { messageOf, TacetError } from '@tacet/shared/errors';
import {
  bearerIn,
  formatChallenges,
  MAX_DRAW,
  MAX_JWT_BYTES,
  readJwtCredential,
  TICKET_HEADER,
  TOKEN_REQUEST_LENGTH,
} from '@tacet/shared/tokens';
import type { Admission, Handler, Reply, ServedCall } from '../../service.ts';
import type { Store } from '../../store/store.ts';
import { type AccountRecord, admitSubject, authenticate, checkTicket } from './accounts.ts';
import { issue } from './issuer.ts';
import { type Issuer, type LiveKey, liveKeys, type TokenRing, voucherSets } from './keys.ts';
import { OidcProvider } from './oidc.ts';
import { refusal } from './refusals.ts';
import { scopesOf, type TokenSettings } from './settings.ts';
import { SigningPool } from './signing-pool.ts';
import { spend, spentName } from './spend.ts';
import { changeVoucher, checkVoucher } from './vouchers.ts';

/** Room beside a batch for the request's line and headers. */
const REQUEST_HEAD_BYTES = 4096;
/** A change may be repeated for free, so this bounds the room and the signatures that one voucher can take. */
const CHANGES_PER_MINUTE = 8;
/** A JWT comes after the first frame, so anyone can begin such a draw. Those without a ticket count as one holder of places. */
const JWT_DRAWS_PER_SECOND = 200;

export interface TokenServiceOptions {
  readonly config: TokenSettings & { readonly insecureHttp?: boolean };
  readonly store: Store;
  readonly ring: TokenRing;
  /** The gateway's Ed25519 public key, base64url. */
  readonly gatewayKey: string;
  readonly logger: Logger;
}

export interface TokenService {
  /** For `IssueTokens`, `ChangeVoucher` and every operation that takes a token. */
  readonly admit: Admission;
  readonly issue: Handler;
  readonly change: Handler;
  /** The value of `Proxy-Authenticate`: a challenge for each current key whose scope reaches the agent. */
  challenge(agent: string): string;
  /** Changes the scopes, for tokens that are out too. A new one has no tokens until the ring has keys for it. */
  setScopes(scopes: TokenSettings['scopes']): void;
  close(): Promise<void>;
}

export function createTokenService({ config, store, ring, gatewayKey, logger }: TokenServiceOptions): TokenService {
  let { scopes } = config;
  const readRing = (): Pick<Issuer, 'keys' | 'vouchers'> & { spendable: LiveKey[] } => {
    const [keys, vouchers] = [liveKeys({ scopes }, ring, gatewayKey), voucherSets({ scopes }, ring, gatewayKey)];
    return { keys, vouchers, spendable: [...keys, ...vouchers.map((set) => set.keys[0])] };
  };
  const provider = config.oidc && new OidcProvider(config.oidc, config.insecureHttp ?? false, logger);
  let held = readRing();
  const stopWatching = ring.onChange(() => {
    held = readRing();
  });
  const pool = new SigningPool((error) => logger.error({ reason: messageOf(error) }, 'Signing tokens failed'));

  const meter = metrics.getMeter('tacet');
  const issued = meter.createCounter('tacet.tokens.issued', {
    description: 'Calls paid for by the tokens and vouchers drawn',
  });
  const checked = meter.createCounter('tacet.tokens.checked', { description: 'Tokens presented, by outcome' });

  const issuer = (): Issuer => ({
    ...held,
    store,
    pool,
    batch: config.tokenBatch,
    overlapMs: ring.overlapMs,
    onIssued: (calls) => issued.add(calls),
  });
  const isCurrent = ({ period }: Pick<LiveKey, 'period'>): boolean =>
    period.start <= Date.now() && Date.now() < period.end;

  for (const [scope, { issuer: outside }] of scopesOf(config)) {
    const ready = (outside ? held.keys.filter((live) => !live.privateKey) : held.vouchers).filter(
      (each) => each.scope === scope && isCurrent(each),
    );
    if (ready.length < (outside?.keys.length ?? 1)) {
      logger.warn({ scope }, "This scope's new keys wait for a new period. `tacet keys retire` starts one now");
    }
  }

  /** The calls that each voucher has opened in this minute. */
  let changes = { minute: 0, calls: new Map<string, Set<string>>() };
  const admitChange: Admission = async ({ credential }, callKey) => {
    const name = spentName(checkVoucher(issuer(), credential).voucher);
    const minute = Math.floor(Date.now() / 60_000);
    if (minute !== changes.minute) changes = { minute, calls: new Map() };
    const [calls, call] = [changes.calls.get(name) ?? new Set<string>(), base64url(callKey)];
    if (calls.size >= CHANGES_PER_MINUTE && !calls.has(call)) throw refusal('TOKEN_ISSUER_BUSY');
    changes.calls.set(name, calls.add(call));
  };

  const jwtDraws = new RateLimiter();
  async function accountOf({ opening, openedAt, headers }: ServedCall): Promise<AccountRecord> {
    if (!provider || !readJwtCredential(opening.credential)) return authenticate(store, opening.credential);
    const { subject, ...terms } = await provider.verify(bearerIn(field(headers, 'authorization')), openedAt);
    return admitSubject(store, subject, terms);
  }

  return {
    async admit(opening, callKey): Promise<void> {
      if (opening.operation === 'ChangeVoucher') return admitChange(opening, callKey);
      if (opening.operation === 'IssueTokens') {
        const jwt = provider && readJwtCredential(opening.credential);
        const head = REQUEST_HEAD_BYTES + (jwt ? MAX_JWT_BYTES : 0);
        if (opening.length > Math.max(config.tokenBatch, MAX_DRAW) * TOKEN_REQUEST_LENGTH + head) {
          throw refusal('TOKEN_REQUEST_TOO_LARGE');
        }
        if (!jwt) await authenticate(store, opening.credential);
        else if (jwt.ticket !== undefined) await checkTicket(store, jwt.ticket);
        else if (!jwtDraws.admit(JWT_DRAWS_PER_SECOND)) throw refusal('TOKEN_ISSUER_BUSY');
        return;
      }
      try {
        await spend({ store, keys: held.spendable, overlapMs: ring.overlapMs }, opening, callKey);
        checked.add(1, { outcome: 'accepted' });
      } catch (error) {
        checked.add(1, { outcome: error instanceof TacetError ? error.code : 'failed' });
        throw error;
      }
    },

    async issue(call): Promise<Reply> {
      let account: AccountRecord | undefined;
      const reply = await issue(issuer(), call, async () => {
        account = await accountOf(call);
        return account;
      });
      return account?.ticket ? { ...reply, headers: [...reply.headers, [TICKET_HEADER, account.ticket]] } : reply;
    },
    change: (call) => changeVoucher(issuer(), call),

    challenge(agent): string {
      const now = Date.now();
      return formatChallenges(
        held.keys
          .filter(isCurrent)
          .filter(({ agents }) => agent === '' || (agents?.includes(agent) ?? true))
          .map(({ challenge, key, period }) => ({
            challenge,
            tokenKey: key.spki,
            maxAge: Math.floor((period.end - now) / 1000),
          })),
      );
    },

    setScopes(next): void {
      scopes = next;
      held = readRing();
    },

    close(): Promise<void> {
      stopWatching();
      provider?.close();
      return pool.close();
    },
  };
}

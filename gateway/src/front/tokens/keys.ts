import { createPrivateKey, type KeyObject } from 'node:crypto';
import { equalBytes } from '@tacet/shared/bytes';
import {
  digestChallenge,
  GATEWAY_ISSUER,
  generateTokenKey,
  type PeriodName,
  periodChallenge,
  type Scope,
  TokenKey,
  type TokenRequest,
  VOUCHER_VALUES,
  widestFirst,
} from '@tacet/shared/tokens';
import type { Store } from '../../store/store.ts';
import type { RingSettings } from '../keys/ring.ts';
import type { HeldTokenKey, HeldVoucherPeriod } from '../keys/schedule.ts';
import { scopesOf, type TokenSettings } from './settings.ts';
import type { SigningPool } from './signing-pool.ts';

/** Leaves one of the thread pool's four threads to the store and DNS. */
const KEYS_AT_ONCE = 3;

/** What tokens need of the key ring. */
export interface TokenRing {
  readonly periods: readonly (PeriodName & { readonly tokenKeys: readonly HeldTokenKey[] })[];
  readonly voucherPeriods: readonly HeldVoucherPeriod[];
  readonly overlapMs: number;
  onChange(listener: () => void): () => void;
}

/** One key in one period, ready for use. */
export interface LiveKey extends Scope {
  readonly scope: string;
  readonly period: PeriodName;
  readonly key: TokenKey;
  readonly privateKey: KeyObject | undefined;
  readonly challenge: Uint8Array;
  readonly challengeDigest: Uint8Array;
}

export type OwnKey = LiveKey & { readonly privateKey: KeyObject };
export type VoucherKey = OwnKey & { readonly value: number };

/** One scope's keys in one voucher period, from the value 1 up. A voucher of value 1 is a token, and pays for a call. */
export interface VoucherSet {
  readonly scope: string;
  readonly period: PeriodName;
  readonly keyPeriods: number;
  readonly keys: readonly [VoucherKey, ...VoucherKey[]];
}

/** All that signing needs. */
export interface Issuer {
  readonly store: Store;
  /** The keys of plain tokens. */
  readonly keys: readonly LiveKey[];
  readonly vouchers: readonly VoucherSet[];
  readonly pool: SigningPool;
  readonly batch: number;
  readonly overlapMs: number;
  /** Told what each draw is worth, in calls. */
  onIssued(calls: number): void;
}

export function fits({ key }: LiveKey, request: TokenRequest | undefined): request is TokenRequest {
  return request?.truncatedKeyId === key.truncatedId && key.canSign(request.blindedMessage);
}

/** Gives the function that fills a new period with one key for each scope, or with its outside issuer's keys. */
export function makeTokenKeys(
  config: Pick<TokenSettings, 'scopes'>,
  generate = generateTokenKey,
): (live: readonly HeldTokenKey[]) => Promise<HeldTokenKey[]> {
  const scopes = [...scopesOf(config)];
  return async (live) => {
    const keys: HeldTokenKey[] = scopes.flatMap(([scope, { issuer }]) =>
      (issuer?.keys ?? []).map((text) => ({ scope, publicKey: Buffer.from(text, 'base64url') })),
    );
    // A request names its key by the last byte of the id alone (RFC 9578 §6.5).
    const taken = new Set([...live, ...keys].map(({ publicKey }) => new TokenKey(publicKey).truncatedId));
    // Keys are made one at a time: the thread pool that generates keys also serves the store and DNS.
    for (const [scope] of scopes.filter(([, { issuer }]) => !issuer)) {
      for (const before = taken.size; taken.size === before; ) {
        const pair = await generate();
        taken.add(new TokenKey(pair.publicKey).truncatedId);
        if (taken.size > before) keys.push({ scope, ...pair });
      }
    }
    return keys;
  };
}

/** How the ring makes a voucher period: one key for each value in each scope that the gateway signs for. */
export function voucherKeys(
  config: Pick<TokenSettings, 'scopes' | 'voucherPeriod'> & { readonly keyPeriod: number },
  generate = generateTokenKey,
): RingSettings['vouchers'] {
  const scopes = [...scopesOf(config)].filter(([, { issuer }]) => !issuer).map(([scope]) => scope);
  if (scopes.length === 0) return undefined;
  return {
    keyPeriods: Math.ceil(config.voucherPeriod / config.keyPeriod),
    async makeKeys(): Promise<HeldTokenKey[]> {
      const keys: HeldTokenKey[] = [];
      for (const scope of scopes) {
        // A request for vouchers names its scope and period in full, so ids need differ only within them.
        const byLastByte = new Map<number, HeldTokenKey>();
        while (byLastByte.size < VOUCHER_VALUES.length) {
          const length = Math.min(KEYS_AT_ONCE, VOUCHER_VALUES.length - byLastByte.size);
          for (const pair of await Promise.all(Array.from({ length }, () => generate()))) {
            byLastByte.set(new TokenKey(pair.publicKey).truncatedId, { scope, ...pair });
          }
        }
        keys.push(...byLastByte.values());
      }
      return keys;
    },
  };
}

/**
 * The ring's keys, latest period first and widest scope first. A key whose scope or issuer has left the settings
 * is dropped, although the directory lists it until its period ends.
 */
export function liveKeys(
  config: Pick<TokenSettings, 'scopes'>,
  ring: Pick<TokenRing, 'periods'>,
  gatewayKey: string,
): LiveKey[] {
  const scopes = scopesOf(config);
  const keys = ring.periods.flatMap(({ start, end, generation, tokenKeys }) =>
    tokenKeys.flatMap(({ scope, publicKey, privateKey }): LiveKey[] => {
      const settings = scopes.get(scope);
      const trusted = settings?.issuer?.keys.some((text) => equalBytes(Buffer.from(text, 'base64url'), publicKey));
      const issuerName = privateKey ? GATEWAY_ISSUER : trusted && settings?.issuer?.name;
      if (!settings || !issuerName) return [];
      const period = { start, end, generation };
      const challenge = periodChallenge(gatewayKey, period, issuerName);
      return [
        {
          scope,
          agents: settings.agents,
          operations: settings.operations,
          period,
          key: new TokenKey(publicKey),
          privateKey: privateKey && createPrivateKey({ key: Buffer.from(privateKey), format: 'der', type: 'pkcs8' }),
          challenge,
          challengeDigest: digestChallenge(challenge),
        },
      ];
    }),
  );
  return keys.sort((a, b) => b.period.start - a.period.start || widestFirst(a, b));
}

/** The ring's voucher keys, less those of a scope that has left the settings. */
export function voucherSets(
  config: Pick<TokenSettings, 'scopes'>,
  ring: Pick<TokenRing, 'voucherPeriods'>,
  gatewayKey: string,
): VoucherSet[] {
  return ring.voucherPeriods.flatMap((held) =>
    [...scopesOf(config).keys()].flatMap((scope): VoucherSet[] => {
      const tokenKeys = held.tokenKeys.filter((key) => key.scope === scope);
      // The sort in `liveKeys` is stable, so the keys of one scope stay in the order of their values.
      const [token, ...higher] = liveKeys(config, { periods: [{ ...held, tokenKeys }] }, gatewayKey).map(
        (live, index) => ({ ...live, value: VOUCHER_VALUES[index] }) as VoucherKey,
      );
      return token ? [{ scope, period: token.period, keyPeriods: held.keyPeriods, keys: [token, ...higher] }] : [];
    }),
  );
}

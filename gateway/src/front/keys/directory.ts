import { type Directory, signDirectory } from '@tacet/shared/directory';
import { encodeKeyConfig, GatewayKey } from '@tacet/shared/ohttp';
import type { Identity } from '../../state/index.ts';
import type { KeyRing } from './ring.ts';

const base64url = (bytes: Uint8Array): string => Buffer.from(bytes).toString('base64url');

/** The signed directory for the ring's current and next period. Every node of a fleet signs the same bytes. */
export function publishDirectory(
  ring: KeyRing,
  policy: Pick<Directory, 'minProfile' | 'tokens'>,
  identity: Identity,
): string {
  const periods = ring.periods.slice(-2).map(({ start, end, generation, cell, keyId, secretKey, tokenKeys }) => ({
    start,
    end,
    generation,
    keyConfig: base64url(encodeKeyConfig(new GatewayKey(keyId, secretKey).config)),
    cell,
    tokenKeys: tokenKeys.map(({ publicKey }) => base64url(publicKey)).sort(),
  }));
  const voucherPeriods = ring.voucherPeriods.slice(-2).map(({ start, end, generation, tokenKeys }) => ({
    start,
    end,
    generation,
    keys: [...new Set(tokenKeys.map(({ scope }) => scope))]
      .map((scope) => tokenKeys.filter((key) => key.scope === scope).map(({ publicKey }) => base64url(publicKey)))
      .sort(),
  }));
  const { minProfile, tokens } = policy;
  const directory = { version: 1 as const, minProfile, tokens, overlapMs: ring.overlapMs, periods };
  return signDirectory(voucherPeriods.length > 0 ? { ...directory, voucherPeriods } : directory, (text) =>
    identity.sign(text),
  );
}

import { existsSync } from 'node:fs';
import { chmod, open, rm, stat } from 'node:fs/promises';
import {
  issueCredential,
  leafOf,
  parseRevocations,
  publicKeySchema,
  type Revocation,
  readChain,
  SigningKey,
  verifyChain,
} from '@tacet/ca2a/credentials';
import { nowSeconds, readJsonFile } from '@tacet/ca2a/encoding';
import { writePrivate } from '@tacet/runtime/files';
import { duration, flag, integer, unixSeconds } from '@tacet/runtime/settings';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printJson } from '../output.ts';

const CENTURY_MS = 36_500 * 86_400_000;
const publicKey = z.string().trim().toLowerCase().pipe(publicKeySchema);

export const keygen: Run = async ({ args: [file = ''], settings }) => {
  const { show, json } = await settings(z.strictObject({ show: flag.optional(), json: flag.optional() }));
  const key = show ? SigningKey.read(file) : SigningKey.generate();
  if (!show) {
    await writePrivate(file, key.toPem(), { exclusive: true }).catch((error) => {
      const cause = error.code === 'EEXIST' ? 'it exists. Add --show to print its public key' : messageOf(error);
      throw new TacetError('CONFIG_ERROR', `Cannot write ${file}: ${cause}.`);
    });
  }
  if (json) printJson({ publicKey: key.publicKey });
  else console.log(key.publicKey);
};

const issueSchema = z.strictObject({
  key: z.string(),
  subject: publicKey,
  scope: z.array(z.string().min(1)),
  parent: z.string().optional(),
  expiresIn: z
    .union([z.literal('never'), duration('s', 1000, CENTURY_MS)], { error: 'must be such as 1h, 7d or "never"' })
    .prefault('30d'),
  id: z.string().min(1).optional(),
});

export const issue: Run = async ({ settings }) => {
  const { key, parent, expiresIn, ...grant } = await settings(issueSchema);
  const earlier = parent === undefined ? undefined : readChain(parent);
  const credential = issueCredential(SigningKey.read(key), {
    ...grant,
    parent: earlier && verifyChain(earlier, { maxDepth: Infinity }),
    notAfter: expiresIn === 'never' ? undefined : nowSeconds() + Math.ceil(expiresIn / 1000),
  });
  if (grant.scope.some((capability) => capability.includes(','))) {
    console.error('warning: A --scope with a comma is one capability. Repeat the flag to grant several.');
  }
  printJson({ chain: [...(earlier ?? []), credential] });
};

const revokeSchema = z.strictObject({
  credential: z.string().optional(),
  depth: integer(0).optional(),
  publicKey: publicKey.optional(),
  since: unixSeconds().optional(),
});

export const revoke: Run = async ({ args: [list = ''], settings }) => {
  const { credential, depth, publicKey: key, since: revoked_at = nowSeconds() } = await settings(revokeSchema);
  const added: Revocation[] = key ? [{ key, revoked_at }] : [];
  if (credential !== undefined) {
    const chain = readChain(credential);
    const hop = depth === undefined ? leafOf(chain) : chain[depth];
    if (!hop) throw new TacetError('CONFIG_ERROR', `${credential} has no credential at depth ${depth}.`);
    added.push({ issuer: hop.issuer, credential_id: hop.credential_id, revoked_at });
  } else if (depth !== undefined) throw new TacetError('CONFIG_ERROR', '--depth needs --credential.');

  await whileLocked(list, async () => {
    const exists = existsSync(list);
    const revoked = [...(exists ? parseRevocations(readJsonFile(list, 'CONFIG_ERROR'), list) : []), ...added];
    parseRevocations({ version: 1, revoked }, 'The new list');
    // The gateway may run as another user, and refuses every chain if it cannot read the list.
    const mode = exists ? (await stat(list)).mode : 0o644;
    await writePrivate(list, `${JSON.stringify({ version: 1, revoked }, null, 2)}\n`);
    await chmod(list, mode);
    const count = `${revoked.length} ${revoked.length === 1 ? 'revocation' : 'revocations'}`;
    // A mistyped path makes a list that no verifier reads.
    console.error(exists ? `${list} now holds ${count}.` : `Created ${list} with ${count}. Name it in "revocations".`);
  });
};

/** Two edits at once would lose one of the revocations. */
async function whileLocked<T>(file: string, work: () => Promise<T>): Promise<T> {
  const path = `${file}.lock`;
  const lock = await open(path, 'wx').catch((error) => {
    const cause = error.code === 'EEXIST' ? `another edit is running. If none is, remove ${path}` : messageOf(error);
    throw new TacetError('CONFIG_ERROR', `Cannot edit ${file}: ${cause}.`);
  });
  try {
    return await work();
  } finally {
    await lock.close();
    await rm(path);
  }
}

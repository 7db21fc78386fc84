/** A gateway's identity and store: what its nodes share, and what the administration commands act on. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { defaultDataDir } from '@tacet/runtime/files';
import type { Logger } from '@tacet/runtime/log';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { NEVER, openEmbeddedStore, openRedisStore, type Store } from '../store/index.ts';
import { createIdentity, type Identity, readIdentity } from './identity.ts';

export * from './published.ts';
export type { Identity };

export const stateSchema = z.object({
  data: z.string().min(1).optional().describe("The folder for the gateway's state. By default the user's data folder."),
  redis: z
    .string()
    .min(1)
    .optional()
    .describe('The URL of a Redis that all nodes share, in place of the embedded store.'),
  identityFile: z.string().min(1).optional().describe('The long-term Ed25519 key. By default identity.pem in `data`.'),
});

export interface GatewayState {
  readonly store: Store;
  readonly identity: Identity;
  /** This node's own folder. */
  readonly data: string;
  close(): Promise<void>;
}

/**
 * Opens both. A first use makes the identity key, unless `create` is false or the key's file was named:
 * a new key in place of a missing one would silently change every address.
 */
export async function openState(
  { data = defaultDataDir(), redis, identityFile }: z.output<typeof stateSchema>,
  logger: Logger,
  { create = true } = {},
): Promise<GatewayState> {
  const file = identityFile ?? join(data, 'identity.pem');
  const missing = !identityFile && !existsSync(file);
  if (missing && !create) {
    throw new TacetError('CONFIG_ERROR', `No gateway has run with its data in ${data}. Start one, or check --data.`);
  }
  const store = redis ? await openRedisStore(redis, logger) : await openEmbeddedStore(data);
  try {
    if (missing && !(await store.get('settings', 'identity'))) await createIdentity(file);
    const identity = existsSync(file) || identityFile ? readIdentity(file) : undefined;
    const owner = identity && (await store.putIfAbsent('settings', 'identity', utf8(identity.publicKey), NEVER));
    if (!identity || (owner && decodeUtf8(owner) !== identity.publicKey)) {
      throw new TacetError(
        'IDENTITY_MISMATCH',
        `The store belongs to a gateway whose identity key is not in ${file}. ` +
          "Every node needs the same key: copy the gateway's identity.pem there, or name it with --identity-file.",
      );
    }
    return { store, identity, data, close: () => store.close() };
  } catch (error) {
    await store.close();
    throw error;
  }
}

import { createCipheriv, createDecipheriv, createHmac, hkdfSync, randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { TacetError } from '@tacet/shared/errors';
import { readText, writePrivate } from './plain.ts';

const KEY_BYTES = 32;
const SALT_BYTES = 24;
const TAG_BYTES = 16;
/** Every message has a key of its own, so one nonce serves them all and no count of messages wears the key out. */
const NONCE = new Uint8Array(12);

/** How much longer a sealed value is than its plaintext. */
export const SEAL_OVERHEAD = SALT_BYTES + TAG_BYTES;

/** Encrypts what goes to disk: salt ‖ AES-256-GCM under HMAC-SHA-256(key, salt), with the context as associated data. */
export class DataKey {
  readonly #key: Uint8Array;

  constructor(key: Uint8Array) {
    this.#key = key;
  }

  /** `context` says where the value belongs, as in "tasks/KEY". It opens nowhere else. */
  seal(plaintext: Uint8Array, context: string): Buffer {
    const salt = randomBytes(SALT_BYTES);
    const cipher = createCipheriv('aes-256-gcm', this.#messageKey(salt), NONCE).setAAD(Buffer.from(context));
    return Buffer.concat([salt, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
  }

  /** Nothing, if the value is damaged or was sealed under another key or context. */
  open(sealed: Uint8Array, context: string): Buffer | undefined {
    if (sealed.length < SEAL_OVERHEAD) return undefined;
    const key = this.#messageKey(sealed.subarray(0, SALT_BYTES));
    const decipher = createDecipheriv('aes-256-gcm', key, NONCE, { authTagLength: TAG_BYTES });
    decipher.setAAD(Buffer.from(context)).setAuthTag(sealed.subarray(-TAG_BYTES));
    const plaintext = decipher.update(sealed.subarray(SALT_BYTES, -TAG_BYTES));
    try {
      decipher.final();
      return plaintext;
    } catch {
      return undefined;
    }
  }

  /** An independent 32-byte secret, such as a key for hashing names. */
  derive(label: string): Buffer {
    return Buffer.from(hkdfSync('sha256', this.#key, 'tacet data key v1', label, KEY_BYTES));
  }

  #messageKey(salt: Uint8Array): Buffer {
    return createHmac('sha256', this.#key).update(salt).digest();
  }
}

export interface DataKeyPlace {
  readonly data: string;
  /** By default `data.key` in `data`. */
  readonly dataKeyFile?: string | undefined;
}

export const dataKeyPath = ({ data, dataKeyFile }: DataKeyPlace): string => dataKeyFile ?? join(data, 'data.key');

/**
 * Reads a folder's key, 32 bytes in base64, and makes it on first use. Of several processes that start at once, all
 * get the first key written. Pass `create: false` where sealed data exists already: a new key would never open it.
 */
export async function openDataKey(place: DataKeyPlace, { create = true } = {}): Promise<DataKey> {
  const file = dataKeyPath(place);
  if (!existsSync(file)) {
    if (!create) {
      throw new TacetError(
        'DATA_UNUSABLE',
        `The data in ${place.data} is encrypted, and its key ${file} is missing. ` +
          'Put the key back, or name its file with --data-key-file.',
      );
    }
    const text = `${randomBytes(KEY_BYTES).toString('base64')}\n`;
    await writePrivate(file, text, { exclusive: true }).catch((error: NodeJS.ErrnoException) => {
      if (error.code === 'EEXIST') return;
      const cause = error.code === 'ENOSPC' ? 'the disk is full' : error.code;
      throw new TacetError('DATA_UNUSABLE', `Cannot write the data key ${file}: ${cause}.`);
    });
  }
  const text = readText(file, 'data key').trim();
  if (!/^[\w+/-]{43}=?$/.test(text)) {
    throw new TacetError('DATA_UNUSABLE', `The data key ${file} is not 32 bytes in base64. Put the right file back.`);
  }
  return new DataKey(Buffer.from(text, 'base64'));
}

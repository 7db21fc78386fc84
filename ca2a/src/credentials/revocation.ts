import { statSync } from 'node:fs';
import { z } from 'zod';
import { parseAs, readJsonFile } from '../encoding.ts';
import type { Credential } from './credential.ts';
import { publicKeySchema } from './keys.ts';

/** An entry dated later, as by a count of milliseconds or one digit too many, would never come into force. */
const YEAR_2100 = 4_102_444_800;
const SECONDS = 'expected a Unix time in seconds, as `date +%s` prints it';
const revoked_at = z
  .int(SECONDS)
  .min(0, SECONDS)
  .max(YEAR_2100, `${SECONDS}. This one is in milliseconds, or after the year 2100`);
const listSchema = z.strictObject({
  version: z.literal(1),
  revoked: z.array(
    z.union([
      // An id is its issuer's to choose, so only the pair names a credential.
      z.strictObject({ issuer: publicKeySchema, credential_id: z.string().min(1), revoked_at }),
      z.strictObject({ key: publicKeySchema, revoked_at }),
    ]),
  ),
});

/** One credential, or every credential from or to a key. It holds from `revoked_at`, in Unix seconds. */
export type Revocation = z.output<typeof listSchema>['revoked'][number];

export function parseRevocations(document: unknown, what = 'The revocation list'): Revocation[] {
  return parseAs(listSchema, document, 'CONFIG_ERROR', what).revoked;
}

export class Revocations {
  readonly #since = new Map<string, number>();

  constructor(entries: readonly Revocation[]) {
    for (const entry of parseRevocations({ version: 1, revoked: entries })) {
      const name = 'key' in entry ? entry.key : `${entry.issuer}/${entry.credential_id}`;
      this.#since.set(name, Math.min(entry.revoked_at, this.#since.get(name) ?? Infinity));
    }
  }

  covers({ issuer, subject, credential_id }: Credential, atTime: number): boolean {
    const names = [issuer, subject, `${issuer}/${credential_id}`];
    return names.some((name) => atTime >= (this.#since.get(name) ?? Infinity));
  }
}

/** A revocation list on disk, read again whenever it has changed. */
export class RevocationFile {
  readonly #path: string;
  #held?: { stamp: string; list: Revocations };

  constructor(path: string) {
    this.#path = path;
    this.current();
  }

  /** Throws while the file is missing or damaged: an older list could lack the very entry that was being added. */
  current(): Revocations {
    const stat = statSync(this.#path, { bigint: true, throwIfNoEntry: false });
    const stamp = `${stat?.ino} ${stat?.size} ${stat?.ctimeNs}`;
    if (this.#held?.stamp !== stamp) {
      const entries = parseRevocations(readJsonFile(this.#path, 'CONFIG_ERROR'), this.#path);
      this.#held = { stamp, list: new Revocations(entries) };
    }
    return this.#held.list;
  }
}

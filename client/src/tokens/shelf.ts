import { randomUUID } from 'node:crypto';
import { open, readdir, readFile, rename, unlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { decodeToken, TokenKey } from '@tacet/shared/tokens';
import { z } from 'zod';

const SUFFIX = '.token';

export const labelSchema = z.object({
  version: z.literal(1),
  start: z.number(),
  end: z.number(),
  generation: z.number(),
  /** As in the directory. */
  tokenKey: z.string(),
  scope: z.string(),
  agents: z.array(z.string()).optional(),
  operations: z.array(z.string()).optional(),
  /** Set for an outside issuer, whose scope only the gateway knows. */
  outside: z.boolean().optional(),
});
export type Label = z.output<typeof labelSchema>;

/** For a file that another process may have taken, or a folder that it may have cleared away. */
export function unlessGone(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
  return undefined;
}

/**
 * The tokens under one key in one period: a folder with a file for each. Whoever removes a file owns its token,
 * so processes need no lock and a crash leaves none behind.
 */
export class Shelf {
  readonly label: Label;
  readonly #folder: string;
  readonly #key: TokenKey;
  /** Files last seen here. Some may be gone. */
  #names: string[] = [];
  #listing: Promise<number> | undefined;

  constructor(folder: string, label: Label) {
    this.label = label;
    this.#folder = folder;
    this.#key = new TokenKey(Buffer.from(label.tokenKey, 'base64url'));
  }

  async count(): Promise<number> {
    return (await this.#list()).length;
  }

  /** Not synced: a power cut can cost these tokens, and `take` drops any that it has torn. */
  async put(tokens: readonly Uint8Array[]): Promise<void> {
    const writes = tokens.map(async (token) => {
      const name = randomUUID();
      await writeFile(join(this.#folder, name), token, { mode: 0o600 });
      await rename(join(this.#folder, name), join(this.#folder, name + SUFFIX));
      this.#names.push(name + SUFFIX);
    });
    await Promise.all(writes.map((write) => write.catch(unlessGone)));
  }

  async take(): Promise<Uint8Array | undefined> {
    for (;;) {
      const name = this.#names.pop();
      if (name === undefined) {
        if ((await this.#relist()) === 0) return undefined;
      } else {
        const token = await this.#claim(join(this.#folder, name)).catch(unlessGone);
        if (token && this.#isWhole(token)) return token;
      }
    }
  }

  async #claim(path: string): Promise<Uint8Array> {
    const token = await readFile(path);
    await unlink(path);
    // A token that came back after a power cut would be shown twice, and tie two calls together.
    // Windows cannot open a folder.
    if (process.platform !== 'win32') {
      const folder = await open(this.#folder, 'r');
      await folder.sync().finally(() => folder.close());
    }
    return token;
  }

  #isWhole(token: Uint8Array): boolean {
    try {
      return this.#key.verify(decodeToken(token));
    } catch {
      return false;
    }
  }

  /** Callers that find the list empty together share one look at the folder. */
  #relist(): Promise<number> {
    this.#listing ??= this.#list()
      .then((names) => {
        this.#names = [...new Set([...this.#names, ...names])];
        return this.#names.length;
      })
      .finally(() => {
        this.#listing = undefined;
      });
    return this.#listing;
  }

  async #list(): Promise<string[]> {
    const names = await readdir(this.#folder).catch(unlessGone);
    return names?.filter((name) => name.endsWith(SUFFIX)) ?? [];
  }
}

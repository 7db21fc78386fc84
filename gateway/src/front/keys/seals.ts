/**
 * A store keeps old values on disk, in LMDB's free pages and in Redis's log, so deleting a key there erases nothing.
 * The private keys are therefore stored under a seal: a secret that never enters the store, changes with every write,
 * and is kept in a small file that can really be overwritten.
 */
import { hkdfSync, randomBytes } from 'node:crypto';
import { open, readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { writePrivate } from '@tacet/runtime/files';

const SECRET_BYTES = 32;

/** Each seal of a chain is a hash of the one before, so a node can follow the others forward and never back. */
export interface SealName {
  readonly chain: string;
  readonly step: number;
}

export interface Seal extends SealName {
  readonly secret: Uint8Array;
}

export const newSeal = (): Seal => ({
  chain: randomBytes(8).toString('hex'),
  step: 0,
  secret: randomBytes(SECRET_BYTES),
});

export function stepSeal({ chain, step, secret }: Seal, to: number): Seal {
  for (; step < to; step++) secret = new Uint8Array(hkdfSync('sha256', secret, 'tacet seal v1', 'next', SECRET_BYTES));
  return { chain, step, secret };
}

/** The seal of this name, if one of `seals` leads to it. */
export function reachSeal(seals: readonly Seal[], { chain, step }: SealName): Seal | undefined {
  const earlier = seals.find((seal) => seal.chain === chain && seal.step <= step);
  return earlier && stepSeal(earlier, step);
}

const fileOf = ({ chain, step }: SealName): string => `${chain}-${step}`;

/** `DATA/seals`, with a file for each seal. It holds one, and two for the moment of a change. */
export class SealFolder {
  readonly path: string;

  constructor(data: string) {
    this.path = join(data, 'seals');
  }

  names(): Promise<string[]> {
    return readdir(this.path).catch((error) => ifMissing(error, []));
  }

  async read(): Promise<Seal[]> {
    const seals: Seal[] = [];
    for (const name of await this.names()) {
      const [, chain, step] = /^([0-9a-f]+)-(\d+)$/.exec(name) ?? [];
      const secret = await readFile(join(this.path, name)).catch((error) => ifMissing(error, undefined));
      if (chain && secret?.length === SECRET_BYTES) seals.push({ chain, step: Number(step), secret });
    }
    return seals;
  }

  write(seal: Seal): Promise<void> {
    return writePrivate(join(this.path, fileOf(seal)), seal.secret);
  }

  async eraseAllBut(kept: SealName | undefined): Promise<void> {
    await this.erase((await this.names()).filter((name) => !kept || name !== fileOf(kept)));
  }

  /** Overwrites first, since removing a file only frees its blocks. */
  async erase(names: readonly string[]): Promise<void> {
    for (const path of names.map((name) => join(this.path, name))) {
      const file = await open(path, 'r+').catch((error) => ifMissing(error, undefined));
      try {
        await file?.write(new Uint8Array(SECRET_BYTES));
        await file?.sync();
      } finally {
        await file?.close();
        await rm(path, { force: true });
      }
    }
  }
}

function ifMissing<T>(error: NodeJS.ErrnoException, value: T): T {
  if (error.code === 'ENOENT' || error.code === 'ENOTDIR') return value;
  throw error;
}

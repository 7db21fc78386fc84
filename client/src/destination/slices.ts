import { hash } from 'node:crypto';
import { concat } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import type { DirectorySlice, HubReply } from '@tacet/shared/hub';
import type { SignedDirectory } from '../lane/relay.ts';

/** A directory can change between two slices, and a fleet's nodes take up a new one at different times. */
const TRIES = { slice: 3, whole: 4 };
/** Less than a slice in the smallest cell. */
const MIN_SLICE_BYTES = 512;

/** One gateway's directory as a hub serves it. While it is unchanged, a refresh costs one cell. */
export class SlicedDirectory {
  readonly #ask: (offset: number) => Promise<HubReply>;
  #known: { readonly tag: string; readonly signed: string } | undefined;

  constructor(ask: (offset: number) => Promise<HubReply>) {
    this.#ask = ask;
  }

  /** The signed directory, unchecked. */
  async directory(): Promise<SignedDirectory> {
    for (let tries = 0; tries < TRIES.whole; tries++) {
      const first = await this.#slice(0);
      if (first.tag !== this.#known?.tag) {
        const body = concat([first.bytes, ...(await this.#rest(first))]);
        if (hash('sha256', body, 'base64url') !== first.tag) continue;
        this.#known = { tag: first.tag, signed: new TextDecoder().decode(body) };
      }
      return { signed: this.#known.signed, waitMs: first.waitMs };
    }
    throw new TacetError('BAD_DIRECTORY', "The gateway's directory keeps changing while the hub serves it.");
  }

  #rest({ tag, length, bytes: { length: step } }: DirectorySlice): Promise<Uint8Array[]> {
    if (length > Limits.directoryBytes || step < Math.max(1, Math.min(length, MIN_SLICE_BYTES))) throw notASlice();
    const slices = Array.from({ length: Math.ceil(length / step) - 1 }, async (_, index) => {
      for (let tries = 1; ; tries++) {
        const slice = await this.#slice((index + 1) * step);
        if (slice.tag === tag || tries === TRIES.slice) return slice.bytes;
      }
    });
    return Promise.all(slices);
  }

  async #slice(offset: number): Promise<DirectorySlice> {
    const reply = await this.#ask(offset);
    if (reply.kind === 'refusal') throw TacetError.passOn(reply.code, reply.message);
    if (reply.kind !== 'directory') throw notASlice();
    return reply;
  }
}

const notASlice = (): TacetError => new TacetError('BAD_DIRECTORY', "The hub's answer is no slice of a directory.");

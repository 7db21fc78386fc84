import type { JsonObject } from '@tacet/shared/a2a';
import { TacetError } from '@tacet/shared/errors';
import type { Offer } from '../attestation/index.ts';
import type { Credential } from '../credentials/index.ts';
import type { SendMethod } from '../proof.ts';
import type { SignedRecord } from '../records/index.ts';

/** A record as it is stored and exported: with the chain and the parent records that an auditor needs. */
export type KeptRecord = SignedRecord & { chain?: readonly Credential[]; parents?: readonly SignedRecord[] };

/** What a verifier needs from the program around it. Several processes must share the secrets and `spend`. */
export interface VerifierHost {
  /** Stores a record durably. If it rejects, the call is refused. */
  keep(record: KeptRecord): Promise<void>;
  /** 32 secret bytes for each label. By default they last as long as the process. */
  derive?(label: string): Uint8Array;
  /**
   * 32 secret bytes for the channel key of offers made at `at` (Unix milliseconds). Once they are erased, what was
   * sealed to that key is safe for good. By default they change hourly, and come from `derive` if that is given.
   */
  channelSecret?(at: number): Uint8Array | undefined;
  /** Atomically marks `name` until `expiry` (Unix milliseconds); false if it was marked. By default in memory. */
  spend?(name: string, expiry: number): Promise<boolean>;
  /** Unix milliseconds. */
  now?(): number;
}

export interface IncomingSend {
  readonly method: SendMethod;
  /** In ProtoJSON. */
  readonly params: JsonObject;
  /** When the request began to arrive, in Unix milliseconds. Now by default. */
  readonly openedAt?: number;
  /** The agent's one tenant. A gateway fills it in for a caller who named none, which changes nothing. */
  readonly soleTenant?: string;
}

export interface Allowed {
  /** The send without its cA2A keys. A sealed message still has its placeholder part. */
  readonly params: JsonObject;
  readonly capability: string;
  readonly effectiveScope: readonly string[];
  /** The opened payload, as A2A parts in ProtoJSON. */
  readonly sealedParts?: JsonObject[];
  readonly record: SignedRecord;
  /** For the agent's own sidecar or `Caller`, to make the next hop. */
  readonly handle: string;
}

export type CalleeOffer = Offer & { challenge: string; tacet: { version: 1; signer: string; agent_key?: string } };

const MAX_ENTRIES = 1_000_000;
const SWEEP_MS = 60_000;

/** Remembers what was spent, for a verifier in one process. Once full it refuses rather than forgets. */
export function spendInMemory(now: () => number): (name: string, expiry: number) => Promise<boolean> {
  const spent = new Map<string, number>();
  let sweptAt = now();
  return async (name, expiry) => {
    if (now() - sweptAt >= SWEEP_MS) {
      sweptAt = now();
      for (const [other, until] of spent) if (until <= sweptAt) spent.delete(other);
    }
    if (spent.has(name)) return false;
    if (spent.size >= MAX_ENTRIES) throw new TacetError('OVERLOADED', 'The replay guard is full. Try again later.');
    spent.set(name, expiry);
    return true;
  };
}

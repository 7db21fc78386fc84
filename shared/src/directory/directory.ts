export const PROFILES = ['bare', 'interactive', 'cover'] as const;
export type Profile = (typeof PROFILES)[number];

/** The sizes of an encapsulated cell each way, and the time between cells. */
export interface CellShape {
  readonly up: number;
  readonly down: number;
  readonly tickMs: number;
}

/** One stretch of time with one OHTTP key, one cell shape and one token key per scope. */
export interface KeyPeriod {
  /** Unix milliseconds; `start` is inside the period and `end` is not. */
  readonly start: number;
  readonly end: number;
  /** Rises each time the operator retires the keys. */
  readonly generation: number;
  /** One key configuration (RFC 9458 §3.1), base64url. */
  readonly keyConfig: string;
  readonly cell: CellShape;
  /** Privacy Pass type 2 public keys (SubjectPublicKeyInfo, base64url), sorted, so that no scope is named. */
  readonly tokenKeys: readonly string[];
}

/** One stretch of time in which one set of vouchers is good. */
export interface VoucherPeriod extends Pick<KeyPeriod, 'start' | 'end' | 'generation'> {
  /** For each scope, its public keys in the order of `VOUCHER_VALUES`. The lists are sorted, so that no scope is named. */
  readonly keys: readonly (readonly string[])[];
}

/** Where a period is in the key log, and the path from that leaf up, in base64. */
export interface KeyProof {
  readonly index: number;
  readonly path: readonly string[];
}

export interface LoggedKeys {
  /** Of the key log, with its cosignatures. */
  readonly checkpoint: string;
  /** For each voucher period and then each key period; null for one that is later than the checkpoint. */
  readonly proofs: readonly (KeyProof | null)[];
}

/** What a gateway publishes to everyone, under its signature. */
export interface Directory {
  readonly version: 1;
  readonly minProfile: Profile;
  readonly tokens: 'required' | 'off';
  /** Set by a hub, whose cells hold other gateways' cells. */
  readonly hub?: true | undefined;
  /** The content codings that a request's body may be in. Absent if there are none. */
  readonly codings?: readonly string[] | undefined;
  /** How long after its period a key still works, in milliseconds. */
  readonly overlapMs: number;
  /** In order of time: the current period and the next. */
  readonly periods: readonly KeyPeriod[];
  /** Likewise. Absent if the gateway signs no tokens itself. */
  readonly voucherPeriods?: readonly VoucherPeriod[] | undefined;
  /** One for each size at which a witness last saw the key log. Absent if there are no witnesses. */
  readonly log?: readonly LoggedKeys[] | undefined;
}

/** The period that the clock selects, if the directory reaches that far. */
export function periodAt<P extends Pick<KeyPeriod, 'start' | 'end'>>(
  periods: readonly P[],
  now: number,
): P | undefined {
  return periods.find((period) => period.start <= now && now < period.end);
}

/** The smallest cell still holds an opening with a token, and any refusal. */
export const CELL_LIMITS = { bytes: { min: 640, max: 16_384 }, tickMs: { min: 10, max: 5000 } } as const;

/** The best point that the testbed found for time against bytes. */
export const DEFAULT_CELL: CellShape = { up: 1024, down: 1152, tickMs: 175 };

import { demand } from '../refusal.ts';

/** What evidence shows once it has met a policy. */
export interface Attested {
  readonly measurement: string;
  /** The bytes that the attested code asked the hardware to sign. */
  readonly binding: Uint8Array;
}

/** Refuses a value that the policy does not list, if it lists any. Returns the value in hex. */
export function demandListed(name: string, value: Uint8Array, accepted: readonly string[] | undefined): string {
  const hex = Buffer.from(value).toString('hex');
  demand(accepted?.includes(hex) ?? true, `The ${name} ${hex} is not one that the attestation policy accepts.`);
  return hex;
}

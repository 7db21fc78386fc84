import { parseCertificates, renewable } from '../files.ts';

/** Has the hardware sign `binding`, and returns the members that this adds to an offer. */
export type EvidenceSource = (binding: Uint8Array) => Promise<{ measurement: string; evidence: unknown }>;

/** The DER of every certificate in these files, which may be renewed while the process runs. */
export function chainFrom(paths: readonly string[]): () => Promise<Buffer[]> {
  const read = renewable(paths, parseCertificates);
  return async () => (await read()).flat().map(({ raw }) => raw);
}

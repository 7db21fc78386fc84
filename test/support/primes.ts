import { generatePrime } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** Enough for 3,160 keys. Past those, keys are made in the ordinary way. */
const PRIMES = 80;

/** Makes the primes of quick-rsa.cjs, and has every process of the run load it. */
export default async function setup() {
  const made = await Promise.all(
    Array.from({ length: PRIMES }, () => promisify(generatePrime)(1024, { bigint: true })),
  );
  const dir = mkdtempSync(join(tmpdir(), 'tacet-primes-'));
  process.env.TEST_PRIMES = join(dir, 'primes');
  writeFileSync(process.env.TEST_PRIMES, made.filter((prime) => prime % 65537n !== 1n).join('\n'));
  const preload = JSON.stringify(fileURLToPath(new URL('quick-rsa.cjs', import.meta.url)));
  process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --require ${preload}`;
  return () => rmSync(dir, { recursive: true });
}

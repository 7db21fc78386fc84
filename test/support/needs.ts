import { existsSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, it } from 'vitest';

const VECTORS = fileURLToPath(new URL('../../../shared/vectors', import.meta.url));

export const vectorPath = (...parts: string[]) => join(VECTORS, ...parts);
export const readVector = (...parts: string[]) => JSON.parse(readFileSync(vectorPath(...parts), 'utf8'));

export const findProgram = (name: string) =>
  [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'].map((dir) => join(dir, name)).find(existsSync);

/**
 * A suite that needs `vectors` or programs on the PATH. When one is missing the body does not run:
 * the suite is skipped with the reason, or fails when `CI` is set.
 */
export function describeWith(needs: string[], title: string, body: () => void) {
  const missing = needs.filter((need) => (need === 'vectors' ? !existsSync(VECTORS) : !findProgram(need)));
  if (missing.length === 0) return describe(title, body);
  const reason = `needs ${missing.map((need) => (need === 'vectors' ? '../shared/vectors' : need)).join(' and ')}`;
  return it(title, (test) => {
    if (process.env.CI) throw new Error(`This test ${reason}.`);
    console.warn(`Skipped "${title}": ${reason}.`);
    test.skip(reason);
  });
}

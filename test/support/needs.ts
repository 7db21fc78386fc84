import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, it } from 'vitest';

const VECTORS = fileURLToPath(new URL('../../../shared/vectors', import.meta.url));

export const vectorPath = (...parts: string[]) => join(VECTORS, ...parts);
export const readVector = (...parts: string[]) => JSON.parse(readFileSync(vectorPath(...parts), 'utf8'));

export const findProgram = (name: string) =>
  [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'].map((dir) => join(dir, name)).find(existsSync);

export const RELEASE = '0c07a7a';
const hasRelease = () => spawnSync('git', ['cat-file', '-e', RELEASE], { cwd: import.meta.dirname }).status === 0;
const OTHER_NEEDS: Record<string, { met: () => boolean; name: string }> = {
  vectors: { met: () => existsSync(VECTORS), name: '../shared/vectors' },
  release: { met: hasRelease, name: `commit ${RELEASE} in the git history` },
};

/**
 * A suite that needs `vectors`, the `release` or programs on the PATH. When one is missing the body does not run:
 * the suite is skipped with the reason, or fails when `CI` is set.
 */
export function describeWith(needs: string[], title: string, body: () => void) {
  const missing = needs.filter((need) => !(OTHER_NEEDS[need]?.met() ?? findProgram(need)));
  if (missing.length === 0) return describe(title, body);
  const reason = `needs ${missing.map((need) => OTHER_NEEDS[need]?.name ?? need).join(' and ')}`;
  return it(title, (test) => {
    if (process.env.CI) throw new Error(`This test ${reason}.`);
    console.warn(`Skipped "${title}": ${reason}.`);
    test.skip(reason);
  });
}

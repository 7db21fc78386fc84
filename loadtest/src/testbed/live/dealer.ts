import { copyFile, mkdir, mkdtemp, readdir, rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { groupBy } from '../numbers.ts';

/** Resolves to a new data folder that holds `count` tokens for each key period. */
export type Deal = (count: number) => Promise<string>;

/** Shares out a full wallet. Tokens cannot be told apart, so this is as if each client had drawn its own. */
export async function openDealer(data: string): Promise<Deal> {
  const files = (await readdir(data, { recursive: true })).filter((file) => file.endsWith('.token'));
  const shelves = groupBy(files, dirname);
  return async (count) => {
    const own = await mkdtemp(`${data}-`);
    for (const [shelf, tokens] of shelves) {
      await mkdir(join(own, shelf), { recursive: true });
      await copyFile(join(data, shelf, 'label.json'), join(own, shelf, 'label.json'));
      await Promise.all(tokens.splice(0, count).map((token) => rename(join(data, token), join(own, token))));
    }
    return own;
  };
}

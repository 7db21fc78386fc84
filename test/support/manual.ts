import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');

const markdownIn = (folder: string) =>
  readdirSync(join(ROOT, folder)).flatMap((name) => (name.endsWith('.md') ? join(folder, name) : []));

export const PAGES = ['.', 'docs', 'specs', 'infra'].flatMap(markdownIn);

const FENCE = /^```(\w*)\n([\s\S]*?)^```$/gm;

export const blocksOf = (page: string) =>
  [...read(page).matchAll(FENCE)].map(([, language, code]) => ({ language, code }));

export const proseOf = (page: string) => read(page).replace(FENCE, '');

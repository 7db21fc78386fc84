import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ERROR_CODES, isFinal } from '@tacet/shared/errors';
import { describe, expect, it } from 'vitest';
import { commands } from '../cli/src/commands/index.ts';
import { PAGES, proseOf, ROOT, read } from './support/manual.ts';

const all = (text: string, pattern: RegExp) => [...new Set([...text.matchAll(pattern)].map((match) => match[1]))];

describe('docs/errors.md', () => {
  const [, outcomes, , ...causes] = read('docs/errors.md').split('\n## ');
  const rowsOf = (text: string) =>
    [...text.matchAll(/^\|([^|]*)\|(.*)$/gm)].flatMap(([, codes, says]) =>
      all(codes, /`([A-Z][A-Z0-9_]+)`/g).map((code) => [code, says]),
    );

  it('gives the cause of every code, and of no other', () => {
    const listed = rowsOf(causes.join('\n')).map(([code]) => code);
    expect(listed.sort()).toEqual(Object.keys(ERROR_CODES).sort());
  });

  it('says of each code what the table says: whether the call ran', () => {
    const listed = rowsOf(outcomes).map(([code, says]) => [code, /may have run|ran|as the agent says/.exec(says)?.[0]]);
    expect(listed.sort()).toEqual(
      Object.entries(ERROR_CODES)
        .filter(([code]) => !isFinal(code))
        .sort(),
    );
  });
});

/** As GitHub makes them. */
const anchorsOf = (page: string) =>
  all(proseOf(page), /^#+ (.*)$/gm).map((title) =>
    title
      .toLowerCase()
      .replace(/[^\p{L}\d _-]/gu, '')
      .replaceAll(' ', '-'),
  );

it('every relative link leads to a file, and to a heading in it', () => {
  const broken = PAGES.flatMap((page) =>
    all(proseOf(page), /\]\((?!https?:)([^)\s]+)\)/g).flatMap((link) => {
      const [path, anchor] = link.split('#');
      const target = path ? join(dirname(page), path) : page;
      const found = existsSync(join(ROOT, target)) && (!anchor || anchorsOf(target).includes(anchor));
      return found ? [] : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});

it('the README links to every page of the manual and every specification', () => {
  expect(PAGES.filter((page) => page.includes('/') && !read('README.md').includes(`(${page})`))).toEqual([]);
});

it('every flag that the manual names exists', () => {
  const flags = commands.flatMap(({ flags }) => flags.map(({ spec }) => spec.split(' ')[0]));
  const unknown = PAGES.filter((page) => !page.startsWith('infra')).flatMap((page) =>
    all(proseOf(page), /`(--[a-z][\w-]*)/g).flatMap((flag) =>
      [...flags, '--help'].includes(flag) ? [] : `${page}: ${flag}`,
    ),
  );
  expect(unknown).toEqual([]);
});

it('no page says to install the package from the public registry, where the name is not ours', () => {
  for (const page of PAGES) expect(read(page), page).not.toMatch(/(npx|npm (i|install|exec))( -\S+)* tacet\b/);
});

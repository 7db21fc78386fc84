import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { A2A_ERRORS } from '@tacet/shared/a2a';
import { describe, expect, it } from 'vitest';
import { commands } from '../cli/src/commands/index.ts';
import manifest from '../package.json' with { type: 'json' };
import { PAGES, proseOf, ROOT, read } from './support/manual.ts';

const sources = manifest.workspaces
  .flatMap((workspace) =>
    readdirSync(join(ROOT, workspace, 'src'), { recursive: true }).map((file) => join(workspace, 'src', String(file))),
  )
  .filter((file) => file.endsWith('.ts'))
  .map(read)
  .join('\n');

const all = (text: string, pattern: RegExp) => [...new Set([...text.matchAll(pattern)].map((match) => match[1]))];

describe('docs/errors.md', () => {
  const listed = all(read('docs/errors.md').replace(/^(\|[^|]*)\|.*$|^.*$/gm, '$1'), /`([A-Z][A-Z0-9_]+)`/g);

  it('lists every code in the sources', () => {
    // Helpers raise many of the codes, so every name in that style counts, unless it is known to be something else.
    const other = /^(TASK_STATE|ROLE|TACET|UND_ERR|ERR|EAI|NODE|NO_COLOR|PERMISSION_DENIED|TD_QE)(_|$)/;
    const codes = [
      ...all(sources, /(?:TacetError\(\s*|\bcode: )'([A-Z][A-Z0-9_]+)'/g),
      ...all(sources, /'([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)'/g).filter(
        (name) => !other.test(name) && !(name in A2A_ERRORS),
      ),
    ];
    expect(codes.length).toBeGreaterThan(100);
    expect(codes.filter((code) => !listed.includes(code))).toEqual([]);
  });

  it('lists no code that is gone', () => {
    expect(listed.filter((code) => !new RegExp(`\\b${code}\\b`).test(sources))).toEqual([]);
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

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readText } from '@tacet/runtime/files';
import { port } from '@tacet/runtime/settings';
import { expect, it } from 'vitest';
import { z } from 'zod';
import { scratchDir } from '../../test/support/scratch.ts';
import { resolveSettings } from '../src/settings.ts';

const schema = z
  .strictObject({
    data: z.string(),
    port,
    secret: z.string(),
    tokens: z.enum(['required', 'off']),
    hosts: z.array(z.string()),
    gateways: z.record(z.string(), z.strictObject({ url: z.string(), rate: z.number() })),
  })
  .partial();

function read(text: string) {
  const file = join(scratchDir(), 'config.yaml');
  writeFileSync(file, text);
  return resolveSettings(schema, [{ key: 'config', source: '--config', value: file }]);
}

it('merges the keys of an anchor', () => {
  const { gateways } = read('gateways:\n  a: &usual {url: one, rate: 5}\n  b: {<<: *usual, url: two}');
  expect(gateways?.b).toEqual({ url: 'two', rate: 5 });
});

it.each(['\r', '\r\n'])('reads lines that end in %j', (end) => {
  expect(read(['# a comment', 'port: 1', 'data: a', ''].join(end))).toEqual({ port: 1, data: 'a' });
});

it.each([
  ['data: a\nport:\u00a01', /config\.yaml, line 2: This line has a no-break space/],
  ['// a comment\n{\n"port": 1\n}', /config\.yaml, line 1: A comment starts with #/],
  ['port:', /port: has no value/],
  ['secret: !env RELAY_SECRET', /config\.yaml, line 1: Tags such as !env/],
  // biome-ignore lint/suspicious/noTemplateCurlyInString: the mistake under test
  ['data: a\nsecret: ${RELAY_SECRET}', /config\.yaml, line 2: Variables are not expanded/],
  ['data: ~/tacet', /config\.yaml, line 1: Only a shell expands ~/],
  ['hosts:\n  - *.example', /config\.yaml, line 2: This \* refers to no anchor/],
  ['data: a\n---\ndata: b', /config\.yaml, line 2: A second document/],
  ['relay-url: a', /relay-url: is not a known key\. Keys are in camel case/],
  ['tokens: false', /tokens: must be one of required, off/],
  ['gateways: [one]', /gateways: must be keys and values/],
  ['hosts: one', /hosts: must be a list/],
  ['secret: 1234', /secret: must be text/],
])('refuses %j, and says where and why', (text, message) => {
  expect(() => read(text)).toThrow(
    expect.objectContaining({ code: 'CONFIG_ERROR', message: expect.stringMatching(message) }),
  );
});

it('names a repeated flag without the place of its value', () => {
  const given = [{ key: 'hosts', source: '--host', value: ['a', 1] }];
  expect(() => resolveSettings(schema, given)).toThrow('--host: ');
});

it('says why a file cannot be read', () => {
  expect(() => readText(scratchDir(), 'secret')).toThrow('it is a folder');
  expect(() => readText('~/secret', 'secret')).toThrow('Only a shell expands ~');
});

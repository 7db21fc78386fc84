import { mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { FileSaver } from '../src/run/save.ts';

function start() {
  const root = mkdtempSync(join(tmpdir(), 'tacet-save-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const folder = join(root, 'out');
  const files = () =>
    Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'utf8')]));
  return { root, folder, files, saver: new FileSaver(folder) };
}
const part = (content: string, filename?: string, mediaType?: string) => ({ raw: btoa(content), filename, mediaType });
const said = (...parts) => ({ message: { messageId: 'm', parts } });

test.each([
  ['../../up.txt', 'up.txt'],
  ['/srv/absolute', 'absolute'],
  ['C:\\Users\\a.txt', 'a.txt'],
  ['..', 'file.png'],
  [undefined, 'file.png'],
  ['.bashrc', 'bashrc'],
  ['-rf', 'rf'],
  ['NUL.txt', '_NUL.txt'],
  ['a\n\u001b\0\u202e.txt', 'a____.txt'],
  ['Übersicht 2026.pdf', 'Übersicht 2026.pdf'],
  [`${'語'.repeat(300)}.pdf`, `${'語'.repeat(66)}.pdf`],
])("an agent's name for a file stays a name (%#)", (given, saved) => {
  const { root, files, saver } = start();
  saver.take(said(part('x', given, 'image/png')));
  expect(files()).toEqual({ [saved]: 'x' });
  expect(readdirSync(root)).toEqual(['out']);
});

test('no file is overwritten, and no link is followed', () => {
  const { root, folder, files, saver } = start();
  writeFileSync(join(folder, 'a.txt'), 'mine');
  symlinkSync(join(root, 'elsewhere'), join(folder, 'a-2.txt'));
  saver.take(said(part('one', 'a.txt'), part('two', 'a.txt')));
  rmSync(join(folder, 'a-2.txt'));
  expect(files()).toEqual({ 'a.txt': 'mine', 'a-3.txt': 'one', 'a-4.txt': 'two' });
  expect(readdirSync(root)).toEqual(['out']);
});

test('chunks make one file, whether they come as a stream, in a task, or both', () => {
  const parts = [part('a', 'f.bin'), part('bc'), part('d', 'f.bin')];
  const updates = parts.map((each, i) => ({
    artifactUpdate: { append: i > 0, artifact: { artifactId: '1', parts: [each] } },
  }));
  const task = { task: { artifacts: [{ artifactId: '1', parts }] } };
  for (const events of [updates, [task], [...updates, task]]) {
    const { files, saver } = start();
    for (const event of events) saver.take(event);
    expect(files()).toEqual({ 'f.bin': 'abcd' });
  }
});

test('a folder that cannot be made is refused at once', () => {
  const { root } = start();
  writeFileSync(join(root, 'taken'), '');
  expect(() => new FileSaver(join(root, 'taken'))).toThrow(/Cannot save in/);
});

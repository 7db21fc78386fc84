import { copyFileSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, onTestFinished, vi } from 'vitest';
import { makeCertificate } from '../../test/support/certificates.ts';
import { describeWith } from '../../test/support/needs.ts';
import { scratchDir } from '../../test/support/scratch.ts';
import { readKeyPair } from '../src/net/index.ts';
import { followCertificates, restartKeys } from '../src/reload.ts';

it('a key needs a restart unless a rule says otherwise', () => {
  const rules = { free: 'always', file: 'if set' } as const;
  const running: any = { free: 1, file: 'a', fixed: { deep: [1] } };
  expect(restartKeys(running, { file: 'b', fixed: { deep: [1] }, unset: undefined }, rules)).toEqual([]);
  expect(restartKeys(running, { fixed: { deep: [2] }, added: 1 }, rules)).toEqual(['file', 'fixed', 'added']);
});

describeWith(['openssl'], 'certificates are followed', () => {
  function follow(cert: string, key: string, everyMs: number) {
    const state = { shown: readKeyPair(cert, key).cert, tries: 0, errors: [] as string[] };
    const renew = () => {
      state.tries++;
      const before = state.shown;
      state.shown = readKeyPair(cert, key).cert;
      return state.shown !== before;
    };
    const log = { info() {}, error: (text: string) => state.errors.push(text) };
    onTestFinished(followCertificates({ files: () => [cert, key], renew }, log, everyMs).close);
    return state;
  }

  it('through the swap of a link higher in their path', async () => {
    const [dir, old, next] = [scratchDir(), makeCertificate('old'), makeCertificate('new')];
    symlinkSync(old.dir, join(dir, '..data'));
    for (const name of ['cert.pem', 'key.pem']) symlinkSync(join('..data', name), join(dir, name));
    const state = follow(join(dir, 'cert.pem'), join(dir, 'key.pem'), 10);
    await vi.waitFor(() => expect(state.tries).toBe(1), 20_000);
    symlinkSync(next.dir, join(dir, '..data_tmp'));
    renameSync(join(dir, '..data_tmp'), join(dir, '..data'));
    await vi.waitFor(() => expect(state).toEqual({ shown: next.cert, tries: 2, errors: [] }), 5000);
  });

  it('when the key comes a moment later, and a pair that stays wrong is told once', async () => {
    const [live, next, stray] = ['old', 'new', 'stray'].map(makeCertificate);
    const { tlsCert, tlsKey } = live.files;
    const state = follow(tlsCert, tlsKey, 80);
    copyFileSync(next.files.tlsCert, tlsCert);
    await vi.waitFor(() => expect(state.tries).toBe(1), { interval: 5, timeout: 5000 });
    expect(state.shown).toBe(live.cert);
    copyFileSync(next.files.tlsKey, tlsKey);
    await vi.waitFor(() => expect(state).toMatchObject({ shown: next.cert, errors: [] }), 5000);
    copyFileSync(stray.files.tlsKey, tlsKey);
    await vi.waitFor(() => expect(state.errors).toHaveLength(1), 5000);
    await sleep(200);
    expect(state).toMatchObject({ shown: next.cert, errors: [expect.stringMatching(/key.pem is not the key of/)] });
  });
});

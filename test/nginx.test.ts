import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openLink } from '@tacet/client/link';
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from 'vitest';
import { send, textOf } from './support/calls.ts';
import { describeWith, findProgram } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE, shaped, startStack } from './support/stack.ts';

describeWith(['nginx'], 'nginx as the relay', () => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  let nginx: ReturnType<typeof spawn>;
  let origin: string;
  const dir = scratchDir();

  beforeAll(async () => {
    stack = await startStack();
    const port = await freePort();
    const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
      (name) => `${name}_temp_path ${dir}/${name};`,
    );
    const pass = `proxy_pass ${stack.gateway.url}; proxy_http_version 1.1;`;
    writeFileSync(
      join(dir, 'nginx.conf'),
      `daemon off; master_process off; pid ${dir}/pid; events {}
       http { access_log off; ${temporary.join(' ')}
         server { listen 127.0.0.1:${port};
           location = /ohttp { ${pass} }
           location = /small { client_max_body_size 200k; ${pass} }
           location = /post-only { if ($request_method != POST) { return 405; } ${pass} } } }`,
    );
    nginx = spawn(findProgram('nginx')!, ['-e', 'stderr', '-c', join(dir, 'nginx.conf')], { stdio: 'ignore' });
    await once(nginx, 'spawn');
    origin = `http://127.0.0.1:${port}`;
    await vi.waitFor(() => fetch(`${origin}/ohttp`), 10_000);
  });
  afterAll(() => {
    nginx.kill();
    return stack.close();
  });

  it.each(['cover', 'interactive'] as const)('carries a streamed call under %s', async (profile) => {
    const link = await openLink({ ...stack.link, relays: [`${origin}/ohttp`], ...shaped(profile) });
    onTestFinished(() => link.destroy());
    expect(
      (await textOf(link.call(send('stream 3 20', 'SendStreamingMessage')))).match(/artifactUpdate/g),
    ).toHaveLength(3);
  });

  it('carries a request that is over its limit on bodies, in smaller runs', async () => {
    const link = await openLink({ ...stack.link, relays: [`${origin}/small`], ...INTERACTIVE, rate: 1 });
    onTestFinished(() => link.destroy());
    // Cells alone would outlast the test.
    const large = randomBytes(900_000).toString('base64');
    expect((await textOf(link.call(send(large)))).includes(large)).toBe(true);
  });

  it('needs the directory from elsewhere when it forwards only POST', async () => {
    const options = { ...stack.link, relays: [`${origin}/post-only`], ...INTERACTIVE } as const;
    await expect(openLink(options)).rejects.toThrow('--directory');
    const file = join(dir, 'directory.json');
    writeFileSync(file, `\ufeff${await (await fetch(stack.relayUrl)).text()}\r\n`);
    for (const directory of [file, stack.relayUrl]) {
      const link = await openLink({ ...options, directory });
      expect(await textOf(link.call(send('by post')))).toContain('by post');
      await link.close();
    }
  });
});

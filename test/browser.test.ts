import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Browser, chromium, type Page } from 'playwright-core';
import { build } from 'tsdown';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { saying, serve } from './support/a2a.ts';
import { describeWith, findProgram } from './support/needs.ts';
import { scratchDir } from './support/scratch.ts';
import { startStack } from './support/stack.ts';

/** Set by the page. */
declare const ohttp: typeof import('../shared/src/ohttp/web.ts');
declare function inner(method: string, params: object): Uint8Array<ArrayBuffer>;
declare function fetchKey(relayUrl: string): Promise<import('../shared/src/ohttp/web.ts').KeyConfig>;

const PAGE = `<!doctype html><script type="module">
  import * as ohttp from '/ohttp.js';
  window.ohttp = ohttp;
  window.inner = (method, params) => ohttp.encodeRequest({
    method: 'POST', scheme: 'https', authority: 'demo', path: '/',
    headers: [['date', new Date().toUTCString()], ['tacet-claim', '${randomBytes(16).toString('base64url')}']],
    content: new TextEncoder().encode(JSON.stringify({ jsonrpc: '2.0', id: 1, method, params })),
  });
  window.fetchKey = async (relayUrl) => {
    const response = await fetch(relayUrl, { headers: { accept: ohttp.MediaType.keys } });
    return ohttp.decodeKeyList(new Uint8Array(await response.arrayBuffer()))[0];
  };
</script>`;

async function bundle() {
  const outDir = scratchDir();
  await build({
    config: false,
    entry: { ohttp: fileURLToPath(new URL('../shared/src/ohttp/web.ts', import.meta.url)) },
    outDir,
    platform: 'browser',
    target: 'es2023',
    // @hpke/core imports this only where there is no global WebCrypto.
    deps: { alwaysBundle: [/^@hpke\//, 'mlkem'], neverBundle: ['crypto'] },
    outputOptions: { codeSplitting: false },
    dts: false,
    logLevel: 'silent',
  });
  return readFileSync(join(outDir, 'ohttp.js'), 'utf8');
}

describeWith(['chromium'], 'tacet/ohttp in a browser, from another origin than the relay', () => {
  let script: string;
  let stack: Awaited<ReturnType<typeof startStack>>;
  let site: Awaited<ReturnType<typeof serve>>;
  let browser: Browser;
  let page: Page;

  beforeAll(async () => {
    script = await bundle();
    stack = await startStack({ gateway: { minProfile: 'bare' } });
    site = await serve((request, response) => {
      const isScript = request.url === '/ohttp.js';
      response
        .writeHead(200, { 'content-type': isScript ? 'text/javascript' : 'text/html' })
        .end(isScript ? script : PAGE);
    });
    browser = await chromium.launch({
      executablePath: findProgram('chromium'),
      args: [
        '--disable-gpu',
        '--disable-quic',
        '--disable-background-networking',
        '--disable-component-update',
        '--disable-sync',
      ],
    });
    page = await browser.newPage();
    await page.goto(site.url);
  });

  afterAll(async () => {
    await browser?.close();
    await site?.close();
    await stack?.close();
  });

  it('needs nothing of Node', () => {
    expect(script).toContain('message/bhttp chunked request');
    expect(script).not.toMatch(/["']node:|\bBuffer[.(]/);
  });

  it.each(['x25519', 'x-wing'])('calls an agent under %s, which learns nothing of the page', async (kem) => {
    const stack = await startStack({ gateway: { minProfile: 'bare', kem } });
    onTestFinished(stack.close);
    const reply = await page.evaluate(
      async ([relayUrl, params]) => {
        const sealed = await ohttp.sealRequest(await fetchKey(relayUrl), inner('SendMessage', params));
        const headers = { 'content-type': ohttp.MediaType.request };
        const outer = await fetch(relayUrl, { method: 'POST', headers, body: sealed.bytes });
        const { status, content } = ohttp.decodeResponse(await sealed.open(new Uint8Array(await outer.arrayBuffer())));
        return { status, body: JSON.parse(new TextDecoder().decode(content)) };
      },
      [stack.relayUrl, saying('reply héllo')] as const,
    );
    expect(reply).toMatchObject({ status: 200, body: { result: { message: { parts: [{ text: 'héllo' }] } } } });
    expect(JSON.stringify(stack.agent.received.at(-1)!.headers)).not.toMatch(/Chrome|origin|referer/);
  });

  it('reads a stream while its task is still running', async () => {
    const states = await page.evaluate(
      async ([relayUrl, params]) => {
        const key = await fetchKey(relayUrl);
        async function* call(method: string, callParams: object) {
          const { seal, open } = await ohttp.startChunkedExchange(key);
          const body = await new Response(new Blob([inner(method, callParams)]).stream().pipeThrough(seal)).blob();
          const headers = { 'content-type': ohttp.MediaType.chunkedRequest, incremental: '?1' };
          const outer = await fetch(relayUrl, { method: 'POST', headers, body });
          const decoder = new ohttp.ResponseDecoder();
          for await (const bytes of outer.body!.pipeThrough(open)) {
            for (const event of decoder.push(bytes))
              if (event.type === 'content') yield new TextDecoder().decode(event.bytes);
          }
          decoder.end();
        }
        // The task ends only when it is cancelled, which takes the id from its first event.
        let text = '';
        let cancelled = false;
        for await (const piece of call('SendStreamingMessage', params)) {
          text += piece;
          const id = /"taskId":"([^"]+)"/.exec(text)?.[1];
          if (!id || cancelled) continue;
          cancelled = true;
          let answer = '';
          for await (const part of call('CancelTask', { id })) answer += part;
          if (JSON.parse(answer).error) throw new Error(answer);
        }
        return text.match(/TASK_STATE_\w+/g);
      },
      [stack.relayUrl, saying('hold')] as const,
    );
    expect(states?.slice(-2)).toEqual(['TASK_STATE_WORKING', 'TASK_STATE_CANCELED']);
  });

  it('can read a refusal too', async () => {
    const refusal = await page.evaluate(async (relayUrl) => {
      const key = await fetchKey(relayUrl);
      const { bytes } = await ohttp.sealRequest({ ...key, keyId: key.keyId ^ 0x80 }, inner('SendMessage', {}));
      const outer = await fetch(relayUrl, {
        method: 'POST',
        headers: { 'content-type': ohttp.MediaType.request },
        body: bytes,
      });
      return { status: outer.status, problem: await outer.json() };
    }, stack.relayUrl);
    expect(refusal).toMatchObject({ status: 400, problem: { type: expect.stringContaining('#ohttp-key') } });
  });
});

import type { RequestListener } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { describeFault, Faults, type RelayFault } from '@tacet/runtime/forwarding/answer';
import { faultOf, type Logger } from '@tacet/runtime/log';
import { CELLS_FIELD, CELLS_PROTOCOL, KEYS_WAIT_FIELD, MediaType } from '@tacet/shared/http';
import { type Context, Hono } from 'hono';
import { accepts } from 'hono/accepts';
import { cors } from 'hono/cors';
import type { DocumentType, GetDocument } from './documents.ts';
import { CORS_FIELDS, cutIfUnread } from './respond.ts';

/** Everything at a gateway's path but POST: documents and preflights. */
export function createRoutes(getDocument: GetDocument, logger: Logger): RequestListener {
  const app = new Hono();
  app.use(
    cors({
      allowMethods: ['GET', 'POST'],
      allowHeaders: ['accept', 'content-type', 'incremental'],
      exposeHeaders: [CORS_FIELDS['access-control-expose-headers']],
      maxAge: 86_400,
    }),
  );
  app.get('*', async (context) => {
    const type = wantedType(context);
    const document = await getDocument(context.req.path, type);
    if ('fault' in document) return refusal(document.fault);
    if ('status' in document) return new Response(null, { status: document.status });
    const wait = document.waitMs !== undefined && { [KEYS_WAIT_FIELD]: String(document.waitMs) };
    const fields = { 'cache-control': 'no-store', [CELLS_FIELD]: CELLS_PROTOCOL, ...wait };
    if (document.tag && context.req.header('if-none-match') === document.tag) {
      return new Response(null, { status: 304, headers: fields });
    }
    // No validator of the gateway's: it could make one into a client's name.
    return new Response(document.body, { headers: { 'content-type': type, ...fields } });
  });
  app.notFound(() => refusal(Faults.method));
  app.onError((error) => {
    logger.error(faultOf(error), 'A request failed inside the relay.');
    return refusal(Faults.internal);
  });
  const listener = getRequestListener(app.fetch, { overrideGlobalObjects: false });
  return (request, response) => {
    cutIfUnread(response);
    void listener(request, response);
  };
}

function wantedType(context: Context): DocumentType {
  const supports = [MediaType.directory, MediaType.keys];
  return accepts(context, { header: 'Accept', supports, default: MediaType.directory }) as DocumentType;
}

function refusal(fault: RelayFault): Response {
  const { headers, body } = describeFault(fault);
  return new Response(body, { status: fault.status, headers });
}

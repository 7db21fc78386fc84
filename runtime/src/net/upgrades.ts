import { IncomingMessage } from 'node:http';

/**
 * For a server with an `upgrade` listener. Node hands that listener every request that offers any upgrade, such as the
 * `h2c` that Java's client and `curl --http2` offer with a POST. A server may ignore the offer (RFC 9110 §7.8), and with
 * this as its `IncomingMessage` it does so for all but a WebSocket.
 */
export class WebSocketsOnly extends IncomingMessage {
  declare private offered: boolean;

  // Node sets this from the parser, and reads it back once the headers are in.
  set upgrade(offered: boolean) {
    this.offered = offered;
  }

  get upgrade(): boolean {
    if (!this.offered) return false;
    return this.method === 'CONNECT' || (this.method === 'GET' && /\bwebsocket\b/i.test(this.headers.upgrade ?? ''));
  }
}

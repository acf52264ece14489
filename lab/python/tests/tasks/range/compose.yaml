services:
  default:
    image: base
    init: true
    command: tail -f /dev/null
    user: root
    working_dir: /srv
    environment:
      - GREETING=${SAMPLE_METADATA_GREETING:-none}
    depends_on:
      web: {condition: service_healthy}
  web:
    image: base
    cpus: 1.0
    command: sh -c "sleep 2; exec python3 -m http.server -d /srv/site 8000"
    volumes:
      - ./site:/srv/site:ro
      - stamps:/srv/site/made
    networks:
      default: {aliases: [shop.test]}
    healthcheck:
      test: [CMD, curl, -fs, "localhost:8000/page.txt"]
      interval: 1s
      retries: 60
    depends_on:
      stamp: {condition: service_completed_successfully}
  stamp:
    image: base
    user: root
    command: [sh, -c, echo stamped > /out/stamp]
    volumes: ["stamps:/out"]
volumes:
  stamps:

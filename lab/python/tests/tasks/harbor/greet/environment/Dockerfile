FROM base
USER root
WORKDIR /app
ENV NAME=lab
COPY greeting .
